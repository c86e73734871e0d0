"""Holds a small model to "add a function". Left alone, it writes the body over another one."""

import re
from dataclasses import dataclass

from graphcoder.graph.compact import renames, trace
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import FINISH, Menu
from graphcoder.text import ATTACHMENT

_LONGEST_TASK = 2000
_ASKED = r"\b(?:add|create|define|give|implement|needs?|write)\b[^\n]{0,120}?\ban?\s+(?:new\s+)?"
_KIND = r"(?P<kind>function|method)"
_WORDINGS = [
    re.compile(_ASKED + wording, re.I)
    for wording in (
        rf"`?(?P<name>\w+)(?:\([^()\n]*\)`?|`)\s+{_KIND}\b",
        rf"(?P<name>\w+_\w+)\s+{_KIND}\b",
        rf"{_KIND},?\s+(?:called|named)\s+`?(?P<name>\w+)",
        rf"{_KIND},?\s+`?(?P<name>\w+(?=[(`])|\w+_\w+)",
    )
]
_MOST_REFUSALS = 2


@dataclass(frozen=True)
class Addition:
    name: str
    is_method: bool


def asked_for(task: str) -> Addition | None:
    """Of "add a total() method", or "it needs a function called total"."""
    words = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    match = next(filter(None, (wording.search(words) for wording in _WORDINGS)), None)
    return Addition(match["name"], match["kind"].lower() == "method") if match else None


def missing(state: State) -> Addition | None:
    """What the task asks for, while the Python files that it has seen lack it. Blocks."""
    if trace.intent(state) == "answer" or not (addition := asked_for(trace.words_of_user(state))):
        return None
    defines = re.compile(rf"\bdef {addition.name}\b|^\s*{addition.name} = ", re.M)
    texts = [trace.seen_text(state, name) for name in _python_files(state)]
    return addition if texts and not any(map(defines.search, texts)) else None


def next_write(state: State) -> Menu | None:
    """The function alone. Amending finds its place. Blocks."""
    task, failures = (
        trace.task_of(state),
        sum(r.status == "error" for _, r in trace.exchanges(state)),
    )
    if failures >= _MOST_REFUSALS or trace.intent(state) != "change":
        return None
    if not (addition := missing(state)):
        return None
    seen = _python_files(state)
    named = [name.rpartition("/")[2] for name in re.findall(r"[\w/-]+\.\w{1,4}\b(?!\()", task)]
    homes = [name for name in seen if name.rpartition("/")[2] in named] if named else seen
    if addition.is_method:
        homes = [name for name in homes if class_for(task, trace.seen_text(state, name))]
    if not homes:
        return None
    start = f"def {addition.name}(self" if addition.is_method else f"def {addition.name}("
    withheld = frozenset({"Edit", "Grep", "Bash", "Read", FINISH})
    return Menu(withheld, {("Write", "file_path"): homes}, {("Write", "content"): start})


def class_for(task: str, text: str) -> str:
    """The one class of this file that the task names, or else its only one."""
    classes = re.findall(r"^class (\w+)", text, re.M)
    likely = [name for name in classes if renames.word(name).search(task)] or classes
    return likely[0] if len(likely) == 1 else ""


def _python_files(state: State) -> list[str]:
    return [name for name in trace.seen_files(state) if name.endswith(".py")]
