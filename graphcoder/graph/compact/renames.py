"""Sees a rename through. A small model tends to stop after the first file."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from graphcoder.graph.compact import trace
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import Menu
from graphcoder.text import ATTACHMENT
from graphcoder.workspace.finding.grep import Search
from graphcoder.workspace.finding.listing import Deadline, walk

_RENAME = re.compile(r"\brename\b([^\n]{1,200}?)\s(?:to|as|into)\s+[`'\"]?([A-Za-z_]\w*)", re.I)
# As in "the rename function fails to start", "a command to rename" and "do not rename".
_NOT_ASKED = re.compile(
    r"(\b(a|the|its|fix|not|never|don\Wt)\s+|[`.-]"
    r"|\b(command|option|flag|function|method|script|button|way)\s+to\s+)\Z",
    re.I,
)
_NAMING = re.compile(r"\b(renam\w+|names?)\b", re.I)
_BECOMES = re.compile(r"\b(\w+)[()`'\"]*\s(?:to|as|into|->|→)\s")
_NAME = re.compile(r"[A-Za-z_]\w+")
_CODE_LIKE = re.compile(r"_|.[A-Z]")
_LONGEST_TASK = 2000
_LONGEST_LINE = 600
_MOST_LINES = 8
_SECONDS = 2


def old_name(task: str) -> str | None:
    """Of "rename the function old in a.py to new"."""
    words = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    asked = (m for m in _RENAME.finditer(words) if not _NOT_ASKED.search(words[: m.start()]))
    if not (match := next(asked, None)):
        return None
    subject = re.split(r"\s(?:in|of|across|throughout|everywhere)\b", match[1])[0]
    names = _NAME.findall(re.sub(r"\S+\.\w{1,4}\b(?!\()", " ", subject))
    likely = [name for name in names if _CODE_LIKE.search(name)]
    kinds = ("the", "class", "function", "method", "variable", "constant", "file", "field")
    return next(reversed(likely or [name for name in names if name not in kinds]), None)


def names_that_go(task: str) -> set[str]:
    """Also of "change the name of a to b", and of "rename a to b and c to d"."""
    words = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    others = _BECOMES.findall(words) if _NAMING.search(words) else []
    return set(filter(None, [old_name(task), *others]))


def next_edit(state: State, seen: Sequence[str]) -> Menu | None:
    """While files that it has seen have the old name, an Edit is of that name. Blocks."""
    if not (name := old_name(trace.task_of(state))):
        return None
    word = re.compile(rf"\b{name}\b")
    texts = {path: text for path in seen if word.search(text := trace.seen_text(state, path))}
    if not texts:
        return None
    choices: dict[tuple[str, str], Sequence[Any]] = {("Edit", "file_path"): list(texts)}
    # Where it is also part of a longer name, each place needs an Edit of its own.
    if all(text.count(name) == len(word.findall(text)) for text in texts.values()):
        choices |= {("Edit", "old_string"): [name], ("Edit", "replace_all"): [True]}
    else:
        lines = (line.strip() for text in texts.values() for line in text.split("\n"))
        short = (line for line in lines if len(line) < _LONGEST_LINE and word.search(line))
        choices["Edit", "old_string"] = list(dict.fromkeys(short))[:50]
    return Menu(frozenset({"Write"}), choices)


def leftovers(state: State, name: str) -> list[str]:
    """The first lines that still have the name, as Grep shows them. Blocks."""
    workspace, deadline = workspace_of(state), Deadline(_SECONDS)
    search = Search(rf"\b{name}\b", False, deadline)
    found = (
        f"{workspace.name(path)}: {hit.text.strip()}"
        for path in search.candidates(walk(workspace, deadline=deadline))
        for hit in search.hits(path)
        if trace.may_show(state, workspace.name(path))
    )
    return list(islice(found, _MOST_LINES))
