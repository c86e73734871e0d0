"""How attempts look: a line for each thing that one does, and a table of how they ended."""

from collections.abc import Iterable, Sequence

from rich.console import RenderableType
from rich.text import Text

from graphcoder.events import Attempt, Check, Review
from graphcoder.text import count, one_line
from graphcoder.ui.safe import visible
from graphcoder.ui.screen import Screen

_COLOURS = ("cyan", "magenta", "blue", "yellow")


class Lane:
    """The screen as one attempt sees it. Its lines bear its number, and it shares the spinner."""

    def __init__(self, screen: Screen, number: int, doing: dict[int, str]) -> None:
        self._screen = screen
        self._number = number
        self._doing = doing

    def print(self, content: RenderableType = "", *, indent: int = 0) -> None:
        label = (f"[{self._number}] ", _COLOURS[(self._number - 1) % len(_COLOURS)])
        for line in content.split("\n") if isinstance(content, Text) else ():
            self._screen.print(Text.assemble(label, " " * indent, line))

    def show(self, doing: str, draft: str = "") -> None:
        self._doing[self._number] = doing
        busy = {number: text for number, text in sorted(self._doing.items()) if text}
        room = max(72 // max(len(busy), 1) - 4, 8)
        self._screen.show("  ".join(f"[{n}] {one_line(text, room)}" for n, text in busy.items()))


def standing(status: str, files: Sequence[str], checks: Iterable[Check], review: Review) -> str:
    parts = [status.replace("_", " "), f"{count(len(files), 'file')} changed"]
    if (passed := [check.passed for check in checks]) and status != "checks_failed":
        parts.append("checks passed" if all(passed) else "checks failed")
    if review in ("approved", "not_done"):
        parts.append(f"review {review.replace('_', ' ')}")
    return ", ".join(parts)


def table(attempts: Sequence[Attempt]) -> Text:
    lines = []
    for one in attempts:
        facts = standing(one.status, one.changed_files, one.checks, one.review)
        name = f"Attempt {one.number}" + (" (applied)" if one.applied and one.changed_files else "")
        lines.append(Text(visible(f"{name}: {facts}"), "" if one.applied else "dim"))
    return Text("\n").join(lines)
