"""Finds what a rename has left behind. A small model tends to stop after the first file."""

import re
from itertools import islice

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
