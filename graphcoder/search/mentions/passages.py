"""Cuts the lines to show out of a file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from graphcoder.search.definitions import Definition, definitions
from graphcoder.search.languages import grammar_for

SMALL_FILE = 1500
"""In characters. Such a file is shown whole."""
_LONGEST_DEFINITION = 3000
_AROUND = 4
_START_LINES = 40


@dataclass(frozen=True)
class Passage:
    path: str
    first: int
    lines: int
    text: str
    is_whole: bool

    def overlaps(self, other: "Passage") -> bool:
        meets = self.first < other.first + other.lines and other.first < self.first + self.lines
        return self.path == other.path and meets


class Source:
    def __init__(self, path: str, text: str, *, small_file: int = SMALL_FILE) -> None:
        self.path, self.text = path, text
        self.is_small = len(text) <= small_file

    def whole(self) -> Passage:
        return self._span(1, len(self._lines))

    def defining(self, name: str) -> list[Passage]:
        """Of a long class, nothing: its methods are found by their own names."""
        found = self._definitions if name in self.text else []
        own = [each for each in found if each.name.rpartition(".")[2] == name]
        spans = (self._span(each.start + 1, min(each.end, len(self._lines))) for each in own)
        return [self._or_whole(span) for span in spans if len(span.text) <= _LONGEST_DEFINITION]

    def assigning(self, name: str) -> list[Passage]:
        """A top-level variable's first line, and those that are indented under it."""
        start = rf"^(?:\w+ +){{0,3}}{name}\b[^=\n(]*=(?!=)|^#define +{name}\b"
        if name not in self.text or not (match := re.search(start, self.text, re.M)):
            return []
        first = last = self.text.count("\n", 0, match.start()) + 1
        while last < len(self._lines) and self._lines[last].startswith((*" \t)]}",)):
            last += 1
        return [self._or_whole(self._span(first, last))]

    def around(self, words: Sequence[str]) -> Iterator[Passage]:
        """The first places that have one of the words, or else the file's start."""
        lower = [word.lower() for word in words]
        having = (
            n for n, line in enumerate(self._lines, 1) if any(w in line.lower() for w in lower)
        )
        for number in (found := list(having)[:3]):
            yield self._span(max(number - _AROUND, 1), min(number + _AROUND, len(self._lines)))
        if not found:
            yield self._span(1, min(_START_LINES, len(self._lines)))

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")

    @cached_property
    def _definitions(self) -> list[Definition]:
        grammar = grammar_for(self.path, self.text)
        return definitions(grammar, self.text) if grammar else []

    def _or_whole(self, span: Passage) -> Passage:
        return self.whole() if self.is_small else span

    def _span(self, first: int, last: int) -> Passage:
        text, lines = "\n".join(self._lines[first - 1 : last]), last - first + 1
        return Passage(self.path, first, lines, text, is_whole=lines == len(self._lines))
