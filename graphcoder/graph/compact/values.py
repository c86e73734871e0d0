"""Holds a small model to "change it from A to B". Else it overrides the value where it is used."""

import re

from graphcoder.graph.compact import renames, trace
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import Menu

_LONGEST_TASK = 2000
_MOST_LINES = 20
_LONGEST_LINE = 300
_FROM = re.compile(
    r"\b(?:change|set|switch|raise|lower|increase|reduce|bump)\b[^\n]{0,120}?"
    r"\bfrom [`'\"]?(?P<old>[\w.:/-]{1,80})[`'\"]? to [`'\"]?\w",
    re.I,
)


def next_edit(state: State) -> Menu | None:
    """The first Edit is of a line that has the old value, if it has seen one. Blocks."""
    task = trace.task_of(state)[:_LONGEST_TASK]
    has_tried = any(call["name"] in ("Edit", "Write") for call, _ in trace.exchanges(state))
    if has_tried or renames.old_name(task) or not (asked := _FROM.search(task)):
        return None
    value = re.compile(rf"(?<![\w.]){re.escape(asked['old'])}(?![\w.])")
    lines = {
        line.strip(): name
        for name in trace.seen_files(state)
        for line in trace.seen_text(state, name).split("\n")
        if len(line) < _LONGEST_LINE and value.search(line)
    }
    if not 0 < len(lines) <= _MOST_LINES:
        return None
    files = list(dict.fromkeys(lines.values()))
    return Menu(choices={("Edit", "file_path"): files, ("Edit", "old_string"): list(lines)})
