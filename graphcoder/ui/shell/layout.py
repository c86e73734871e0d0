"""What the redrawn part of the screen holds, and how it is arranged."""

import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, FilterOrBool
from prompt_toolkit.formatted_text import AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from graphcoder.text import one_line
from graphcoder.ui.safe import visible
from graphcoder.ui.shell.dialogs import Dialog, KeyQuestion
from graphcoder.ui.shell.status import Status

# The terminal's own sixteen colours suit both light and dark themes.
STYLE = Style.from_dict(
    {
        "model": "ansicyan bold",
        "dim": "ansibrightblack",
        "warning": "ansiyellow",
        "critical": "ansired bold",
        "question": "bold",
        "chosen": "ansicyan bold",
        "completion-menu": "bg:default default",
        "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default ansicyan",
        "scrollbar.background": "bg:default",
        "scrollbar.button": "bg:default",
    }
)
_WIDEST = 80
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


@dataclass
class Picture:
    status: Status
    doing: str = ""
    hint: str = ""
    draft: str = ""
    """The unfinished end of a reply."""
    waiting: Callable[[], list[str]] = list
    """What the user has typed that has not been acted on yet."""
    dialog: Dialog[Any] | None = None
    label: str = ""
    """The question that the input line answers, if any."""
    is_away: bool = False
    """An editor or pager has the terminal."""


def layout(picture: Picture, buffer: Buffer) -> Layout:
    search = SearchToolbar(backward_search_prompt="Search history: ", ignore_case=True)
    has_dialog = Condition(lambda: picture.dialog is not None)
    is_busy = Condition(lambda: bool(picture.doing) and not picture.label) & ~has_dialog

    def prefix(line: int, wraps: int) -> StyleAndTextTuples:
        return [("class:model", "  " if line or wraps else "? " if picture.label else "▸ ")]

    control = BufferControl(buffer, search_buffer_control=search.control, preview_search=True)
    entry = Window(control, wrap_lines=True, get_line_prefix=prefix, dont_extend_height=True)
    rows: list[AnyContainer] = [
        _row(lambda: _draft(picture), is_busy & Condition(lambda: bool(picture.draft)), wrap=True),
        _row(lambda: _doing(picture), is_busy),
        _row(lambda: _waiting(picture), Condition(lambda: bool(picture.waiting()))),
        _row(lambda: _heading(picture), ~has_dialog, wrap=True),
        _row(lambda: _dialog(picture), has_dialog, wrap=_is_question(picture)),
        ConditionalContainer(entry, ~has_dialog),
        search,
        CompletionsMenu(max_height=8, extra_filter=~has_dialog),
    ]
    return Layout(HSplit(rows), focused_element=entry)


def _row(
    text: AnyFormattedText, when: FilterOrBool, wrap: FilterOrBool = False
) -> ConditionalContainer:
    window = Window(FormattedTextControl(text), wrap_lines=wrap, dont_extend_height=True)
    return ConditionalContainer(window, when)


def _is_question(picture: Picture) -> Condition:
    return Condition(lambda: isinstance(picture.dialog, KeyQuestion))


def _draft(picture: Picture) -> str:
    """Never so tall that it scrolls: lines that have left the screen cannot be erased."""
    height = max(get_app().output.get_size().rows // 3, 1)
    lines = picture.draft.split("\n")[-height:]
    rows = [row for line in lines for row in textwrap.wrap(line, _width() - 1, tabsize=4) or [""]]
    return "\n" + "\n".join(rows[-height:])


def _width() -> int:
    """A terminal that is made narrower folds long rows, and the extra ones are never erased."""
    return max(min(get_app().output.get_size().columns, _WIDEST), 2)


def _doing(picture: Picture) -> StyleAndTextTuples:
    frame = _FRAMES[int(time.monotonic() * 10) % len(_FRAMES)]
    room = _width() - len(picture.hint) - 6
    doing = one_line(picture.doing, max(room, 10))
    return [("class:model", f"{frame} "), ("", doing), ("class:dim", f" · {picture.hint}")]


def _waiting(picture: Picture) -> StyleAndTextTuples:
    lines = [
        f"waiting: {visible(one_line(text[:500], _width() - 10))}"
        for text in picture.waiting()[-3:]
    ]
    return [("class:dim", "\n".join(lines))]


def _heading(picture: Picture) -> StyleAndTextTuples:
    if picture.label:
        return [("class:question", f"{picture.label}:")]
    return [("", "\n"), *picture.status.line(_width())]


def _dialog(picture: Picture) -> StyleAndTextTuples:
    return picture.dialog.text() if picture.dialog else []
