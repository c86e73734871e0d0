"""A three-way merge of text, byte for byte."""

import codecs
import re
from itertools import pairwise

from graphcoder.workspace.diffs import changes

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

_Edit = tuple[int, int, tuple[str, ...]]


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the changes of both sides; None if they overlap, or it is not text."""
    if one in (base, other):
        return other
    if other == base:
        return one
    # Latin-1 maps each byte to a character and back, whatever the real encoding is.
    encoding = _WIDE.get(base[:2], "latin-1")
    try:
        texts = [data.decode(encoding) for data in (base, one, other)]
    except UnicodeDecodeError:
        return None
    if any("\0" in text for text in texts):
        return None
    lines, *sides = map(_LINE.findall, texts)
    merged = _apply(lines, sorted({edit for side in sides for edit in _edits(lines, side)}))
    return None if merged is None else "".join(merged).encode(encoding)


def _edits(base: list[str], side: list[str]) -> list[_Edit]:
    return [
        (change.old_start, change.old_end, tuple(side[change.new_start : change.new_end]))
        for change in changes(base, side)
    ]


def _apply(base: list[str], edits: list[_Edit]) -> list[str] | None:
    for (start, end, _), (next_start, next_end, _) in pairwise(edits):
        # Two insertions at one place have no right order.
        if next_start < end or start == end == next_start == next_end:
            return None
    merged: list[str] = []
    position = 0
    for start, end, lines in edits:
        merged += [*base[position:start], *lines]
        position = end
    merged += base[position:]
    # A last line without a line end must stay the last.
    return merged if all(line.endswith(("\n", "\r")) for line in merged[:-1]) else None
