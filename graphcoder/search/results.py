"""The result of a search, and its text."""

from collections.abc import Callable
from dataclasses import dataclass
from textwrap import indent

Report = Callable[[str, int, int], None]
"""Takes the name of a stage of the build, how much of it is done, and its size."""


def no_report(stage: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Hit:
    path: str
    start: int
    end: int
    symbol: str
    score: float
    """Comparable only within one search."""
    preview: str

    def __str__(self) -> str:
        heading = [f"{self.path}:{self.start}-{self.end}", self.symbol, f"({self.score:.2f})"]
        return f"{' '.join(filter(None, heading))}\n{indent(self.preview, '    ')}"


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    notes: list[str]
    """Why the answer may be worse than it could be."""

    def text(self, max_chars: int) -> str:
        """Return the notes, and as many whole hits as fit beside them."""
        notes = [f"[{note}]" for note in self.notes]
        room = max_chars - sum(len(note) + 1 for note in notes)
        shown: list[str] = []
        for hit in map(str, self.hits):
            room -= len(hit) + 1
            if shown and room < 0:
                break
            shown.append(hit)
        return "\n".join([*(shown or ["No matches."]), *notes])
