"""A three-way merge of text, byte for byte."""

from bisect import bisect
from itertools import pairwise

from graphcoder.workspace.diff import changes
from graphcoder.workspace.text import split_lines, wide_codec

_Edit = tuple[int, int, tuple[str, ...]]


def merge(base: bytes, one: bytes, other: bytes, *, overrule: bool = False) -> bytes | None:
    """`base` with the changes of both sides; None if they overlap, or it is not text.

    With `overrule`, the changes of `other` that overlap with those of `one` are dropped.
    """
    if one in (base, other):
        return other
    if other == base:
        return one
    # Latin-1 maps each byte to a character and back, whatever the real encoding is.
    encoding = wide_codec(base) or "latin-1"
    try:
        texts = [data.decode(encoding) for data in (base, one, other)]
    except UnicodeDecodeError:
        return None
    if any("\0" in text for text in texts):
        return None
    lines, *sides = map(split_lines, texts)
    first, second = (_edits(lines, side) for side in sides)
    if overrule:
        second = [edit for edit in second if not _overlaps_any(edit, first)]
    merged = _apply(lines, sorted({*first, *second}))
    return None if merged is None else "".join(merged).encode(encoding)


def _edits(base: list[str], side: list[str]) -> list[_Edit]:
    return [
        (change.old_start, change.old_end, tuple(side[change.new_start : change.new_end]))
        for change in changes(base, side)
    ]


def _overlap(earlier: _Edit, later: _Edit) -> bool:
    (start, end, _), (next_start, next_end, _) = earlier, later
    # Two insertions at one place have no right order.
    return next_start < end or start == end == next_start == next_end


def _overlaps_any(edit: _Edit, ordered: list[_Edit]) -> bool:
    index = bisect(ordered, edit)
    neighbours = [*ordered[max(index - 1, 0) : index], edit, *ordered[index : index + 1]]
    return any(_overlap(*pair) for pair in pairwise(neighbours))


def _apply(base: list[str], edits: list[_Edit]) -> list[str] | None:
    if any(_overlap(*pair) for pair in pairwise(edits)):
        return None
    merged: list[str] = []
    position = 0
    for start, end, lines in edits:
        merged += [*base[position:start], *lines]
        position = end
    merged += base[position:]
    # A last line without a line end must stay the last.
    return merged if all(line.endswith(("\n", "\r")) for line in merged[:-1]) else None
