"""Sees a rename through. A small model tends to stop after the first file."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from graphcoder.graph.compact import trace
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import Menu
from graphcoder.workspace.finding.grep import Search
from graphcoder.workspace.finding.listing import Deadline, walk
from graphcoder.workspace.paths import Workspace

_RENAME = re.compile(r"\brename\b([^\n]{1,200}?)\s(?:to|as|into)\s+[`'\"]?([A-Za-z_]\w*)", re.I)
_NAME = re.compile(r"[A-Za-z_]\w+")
_CODE_LIKE = re.compile(r"_|.[A-Z]")
_MOST_LINES = 8
_SECONDS = 2


def old_name(task: str) -> str | None:
    """Of "rename the function old in a.py to new"."""
    if not (match := _RENAME.search(task[:2000])):
        return None
    subject = re.split(r"\s(?:in|of|across|throughout|everywhere)\b", match[1])[0]
    names = _NAME.findall(re.sub(r"\S+\.\w{1,4}\b(?!\()", " ", subject))
    likely = [name for name in names if _CODE_LIKE.search(name)]
    kinds = ("the", "class", "function", "method", "variable", "constant", "file", "field")
    return next(reversed(likely or [name for name in names if name not in kinds]), None)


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
        choices["Edit", "old_string"] = list(dict.fromkeys(filter(word.search, lines)))[:50]
    return Menu(frozenset({"Write"}), choices)


def leftovers(name: str, workspace: Workspace) -> list[str]:
    """The first lines that still have the name, as Grep shows them. Blocks."""
    deadline = Deadline(_SECONDS)
    search = Search(rf"\b{name}\b", False, deadline)
    found = (
        f"{workspace.name(path)}: {hit.text.strip()}"
        for path in search.candidates(walk(workspace, deadline=deadline))
        for hit in search.hits(path)
    )
    return list(islice(found, _MOST_LINES))
