"""Holds a small model to "add a function". Left alone, it writes the body over another one."""

import re
from dataclasses import dataclass

from graphcoder.graph.compact import renames, trace
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import FINISH, Menu
from graphcoder.text import ATTACHMENT

_LONGEST_TASK = 2000
_ASKED = (
    r"(?<!not )(?<!n't )(?<!never )\b(?:add|create|define|give|implement|needs?|write)\s"
    # As in "give the class a", and not as in "add a test for a".
    r"(?:(?!\b(?:and|for|of|that|to|which)\b)[^\n]){0,120}?\ban?\s+(?:new\s+)?"
)
_KIND = r"(?P<kind>function|method)\b(?!\s+call\b)"
_SNAKE = r"(?=\w{1,80}_)\w{1,80}"
_WORDINGS = [
    re.compile(_ASKED + wording, re.I)
    for wording in (
        rf"`?(?P<name>\w{{1,80}})(?:\([^()\n]*\)`?|`)\s+{_KIND}",
        rf"(?P<name>{_SNAKE})\s+{_KIND}",
        rf"{_KIND},?\s+(?:(?:called|named)\s+)?`?(?P<name>\w{{1,80}}(?=[(`])|{_SNAKE})",
        rf"{_KIND},?\s+(?:called|named)\s+(?P<name>\w{{1,80}})(?=,|\s(?:that|which|to|in)\b)",
    )
]
_FILE_NAME = re.compile(r"\b[\w-]{1,200}\.\w{1,4}\b(?!\()")
_NEW_FILE = re.compile(r"\b(new|separate|own) (file|module)\b", re.I)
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
    if failures >= _MOST_REFUSALS or trace.intent(state) != "change" or _NEW_FILE.search(task):
        return None
    if not (addition := missing(state)):
        return None
    seen = _python_files(state)
    named = _FILE_NAME.findall(task[:_LONGEST_TASK])
    homes = [name for name in seen if name.rpartition("/")[2] in named] if named else seen
    if addition.is_method:
        homes = [name for name in homes if class_for(task, trace.seen_text(state, name))]
    if not homes:
        return None
    parameters = ["self"] * addition.is_method + _parameters(task, addition.name)
    start = f"def {addition.name}({', '.join(dict.fromkeys(parameters))}"
    withheld = frozenset({"Edit", "Grep", "Bash", "Read", FINISH})
    return Menu(withheld, {("Write", "file_path"): homes}, {("Write", "content"): start})


def _parameters(task: str, name: str) -> list[str]:
    """Those that the task gives it by name. What follows them is left open."""
    given = re.search(rf"\b{name}\(([a-z_]\w*(?:, ?[a-z_]\w*)*)\)", task[:_LONGEST_TASK])
    return re.split(", ?", given[1]) if given else []


def class_for(task: str, text: str) -> str:
    """The one class of this file that the task names, or else its only one."""
    classes = re.findall(r"^class (\w+)", text, re.M)
    likely = [name for name in classes if renames.word(name).search(task)] or classes
    return likely[0] if len(likely) == 1 else ""


def _python_files(state: State) -> list[str]:
    return [name for name in trace.seen_files(state) if name.endswith(".py")]
