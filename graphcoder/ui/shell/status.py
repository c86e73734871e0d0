"""The line above the input: model, folder, context and cost."""

from dataclasses import dataclass
from pathlib import Path

from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.utils import get_cwidth

from graphcoder.ui.numbers import money, tokens
from graphcoder.ui.safe import visible

WARNING_FROM = 70
CRITICAL_FROM = 90


@dataclass
class Status:
    root: Path
    model: str = ""
    prompt: str = ""
    """The user's active prompt."""
    mode: str = "default"
    context_tokens: int = 0
    window: int = 0
    cost: float | None = 0.0

    def line(self, width: int) -> StyleAndTextTuples:
        """The folder, and then the model, give way in a narrow window."""
        percent = round(100 * self.context_tokens / self.window) if self.window else 0
        figures: StyleAndTextTuples = [
            (f"class:{_level(percent)}", f" {tokens(self.context_tokens)} {percent}%"),
            ("class:dim", " $?" if self.cost is None else f" {money(self.cost)}"),
        ]
        if self.mode != "default":
            figures.append(("class:warning", f" {self.mode}"))
        room = width - 1 - sum(get_cwidth(part[1]) for part in figures)
        name = ":".join(filter(None, [Path(self.prompt).stem, self.model.rpartition("/")[2]]))
        label = f"[{_end(visible(name or '…'), room - 2)}]"
        folder = _end(visible(_from_home(self.root)), room - get_cwidth(label) - 1)
        return [("class:model", label), ("", f" {folder}".rstrip()), *figures]


def _level(percent: int) -> str:
    if percent >= CRITICAL_FROM:
        return "critical"
    return "warning" if percent >= WARNING_FROM else "dim"


def _from_home(path: Path) -> str:
    return str("~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path)


def _end(text: str, width: int) -> str:
    text = text.replace("\n", " ")
    if get_cwidth(text) <= width:
        return text
    while text and get_cwidth(text) >= width:
        text = text[1:]
    return f"…{text}" if len(text) > 2 else ""
