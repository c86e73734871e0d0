"""A text file as the model sees it, and changes to it that leave every other byte alone.

A line ends at LF, CRLF or CR, and at nothing else. Never use `str.splitlines` on file text:
it also breaks at form feeds and Unicode separators.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from graphcoder.encoding import Charset, declared_charset, detect_charset, looks_binary
from graphcoder.errors import ActionError
from graphcoder.text import storable
from graphcoder.workspace.diff import changes, shared_ends

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n?|\n")
_UNDECODED = "\ufffd"


class Span(NamedTuple):
    """`text[start:end]` is to become `new`, which is in the form that `plain` gives."""

    start: int
    end: int
    new: str


def plain(text: str) -> str:
    """Return text as the model sees it: lines end in LF, and U+FFFD stands for a bad byte."""
    return storable(text.replace("\r\n", "\n").replace("\r", "\n"))


def split_lines(text: str) -> list[str]:
    """Return the lines of `text`, each with its line end."""
    return _LINE.findall(text)


def each_line(text: str) -> Iterator[str]:
    """Yield the lines of plain text, without their ends."""
    start = 0
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end + 1


def count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


@dataclass(frozen=True)
class TextFile:
    raw: str
    """The decoded file with its own line ends, and without a byte-order mark."""
    charset: Charset

    @classmethod
    def decode(cls, data: bytes) -> "TextFile | None":
        """Decode a file's bytes, or return None if they are not text."""
        if looks_binary(data):
            return None
        charset = detect_charset(data)
        try:
            return cls(charset.decode(data), charset)
        except UnicodeDecodeError:
            return None

    @cached_property
    def text(self) -> str:
        return plain(self.raw)

    def encode(self) -> bytes:
        try:
            return self.charset.encode(self.raw)
        except UnicodeEncodeError as error:
            reason = f"The file's encoding, {self.charset.codec}, cannot hold"
            raise _unwritable(reason, error.object[error.start]) from error

    def edited(self, spans: Iterable[Span]) -> "TextFile":
        """Return the file with `spans` replaced. They are in order and do not overlap."""
        pieces = []
        done = 0
        for span in spans:
            start, end = self._raw_offset(span.start), self._raw_offset(span.end)
            pieces.append(self.raw[done:start])
            pieces.extend(self._rewritten(start, end, span.new))
            done = end
        pieces.append(self.raw[done:])
        raw = _join(pieces)
        return replace(self, raw=raw, charset=self._charset_for(raw))

    def _charset_for(self, raw: str) -> Charset:
        """Choose the encoding for new text. An ASCII file fits any, so its declaration decides."""
        if self.charset == Charset() and self.raw.isascii() and not raw.isascii():
            return declared_charset(raw[:1024].encode("ascii", "replace")) or self.charset
        return self.charset

    def _raw_offset(self, offset: int) -> int:
        return offset + bisect_left(self._crlf_offsets, offset)

    @cached_property
    def _crlf_offsets(self) -> list[int]:
        """Where `text` has an LF that stands for two characters."""
        pairs = re.finditer("\r\n", self.raw)
        return [pair.start() - earlier for earlier, pair in enumerate(pairs)]

    @cached_property
    def _usual_line_end(self) -> str:
        pairs = len(self._crlf_offsets)
        counts = {"\n": self.raw.count("\n") - pairs, "\r\n": pairs}
        counts["\r"] = self.raw.count("\r") - pairs
        return max(counts, key=counts.__getitem__)

    @cached_property
    def _characters(self) -> set[str]:
        return set(self.raw)

    @cached_property
    def _has_undecoded_bytes(self) -> bool:
        return self.text.count(_UNDECODED) > self.raw.count(_UNDECODED)

    def _rewritten(self, start: int, end: int, new: str) -> Iterator[str]:
        """Yield `new` in the file's own form. What it repeats of `raw[start:end]` is copied."""
        old_lines, new_lines = split_lines(self.raw[start:end]), split_lines(new)
        done = 0
        for change in changes([plain(line) for line in old_lines], new_lines):
            yield from old_lines[done : change.old_start]
            done = change.old_end
            replaced = old_lines[change.old_start : change.old_end]
            added = new_lines[change.new_start : change.new_end]
            line_end = self._usual_line_end
            for old_line, new_line in zip_longest(replaced[: len(added)], added, fillvalue=""):
                if own_end := _LINE_END.search(old_line):
                    line_end = own_end[0]
                body = self._merged(old_line.rstrip("\r\n"), new_line.removesuffix("\n"))
                yield body + line_end if new_line.endswith("\n") else body
        yield from old_lines[done:]

    def _merged(self, old: str, new: str) -> str:
        """Return `new`, with the undecodable bytes that it shares with `old` put back."""
        if new.isascii():
            return new
        if _UNDECODED in new and self._has_undecoded_bytes:
            new = _restore_bytes(old, new)
        if not self.charset.known:
            for character in new:
                if not character.isascii() and character not in self._characters:
                    reason = "The file is in an unknown legacy encoding, which may not hold"
                    raise _unwritable(reason, character)
        return new


def _restore_bytes(old: str, new: str) -> str:
    shown = storable(old)
    originals = [old[match.start()] for match in re.finditer(_UNDECODED, shown)]
    if len(originals) == new.count(_UNDECODED):
        in_order = iter(originals)
        return re.sub(_UNDECODED, lambda _: next(in_order), new)
    head, tail = shared_ends(shown, new)
    middle = new[head : len(new) - tail]
    if _UNDECODED in middle:
        raise ActionError(
            f"{_UNDECODED} stands for a byte that is not valid in the file's encoding, and cannot "
            "be written. Use Edit on the text around it."
        )
    return old[:head] + middle + old[len(old) - tail :]


def _join(pieces: list[str]) -> str:
    joined: list[str] = []
    for piece in filter(None, pieces):
        # A CR and an LF that come to touch would read as one line end, and a line would be lost.
        if joined and joined[-1].endswith("\r") and piece.startswith("\n"):
            joined.append("\r")
        joined.append(piece)
    return "".join(joined)


def _unwritable(reason: str, character: str) -> ActionError:
    return ActionError(
        f"{reason} {character!r} (U+{ord(character):04X}). Nothing was changed. "
        "Use ASCII or an escape sequence, or convert the file to UTF-8 first."
    )
