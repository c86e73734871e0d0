"""Finds skills and Markdown slash commands. Both are only text: nothing in them is run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from graphcoder.config.markdown import read_document
from graphcoder.errors import UsageError
from graphcoder.locations import settings_dir
from graphcoder.text import one_line, storable
from graphcoder.workspace.instructions import may_show
from graphcoder.workspace.paths import Workspace

MOST_SKILLS = 100
MOST_FILES = 500
DESCRIPTION_CHARS = 300

_PATTERNS = {
    "skills": ("*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]",),
    "commands": ("*.[Mm][Dd]", "*/*.[Mm][Dd]", "*/*/*.[Mm][Dd]"),
}


class Skill(TypedDict):
    description: str
    path: str
    """The path of its SKILL.md."""
    is_users: bool
    """It is from the settings folder, and not from the project."""


@dataclass(frozen=True)
class Document:
    path: Path
    fields: dict[str, Any]
    body: str
    is_users: bool

    @property
    def description(self) -> str:
        text = str(self.fields.get("description") or self.body.partition("\n")[0].lstrip("# "))
        return one_line(storable(text), DESCRIPTION_CHARS)

    def says(self, key: str, word: str) -> bool:
        return str(self.fields.get(key)).lower() == word


def find_skills(workspace: Workspace) -> tuple[dict[str, Skill], list[str]]:
    """Return the skills that the model may load, and notices for the user. Reads the disk."""
    documents, notices = _documents(workspace, "skills")
    skills = [
        (name, Skill(description=found.description, path=str(found.path), is_users=found.is_users))
        for name, found in sorted(documents.items())
        if not found.says("disable-model-invocation", "true")
    ]
    if len(skills) > MOST_SKILLS:
        notices.append(f"Only the first {MOST_SKILLS} of {len(skills)} skills are offered.")
    return dict(skills[:MOST_SKILLS]), notices


def find_commands(workspace: Workspace) -> dict[str, Document]:
    """Return the slash commands by name, skills included. Reads the disk."""
    skills, _ = _documents(workspace, "skills")
    commands, _ = _documents(workspace, "commands")
    usable = {name: s for name, s in skills.items() if not s.says("user-invocable", "false")}
    return dict(sorted((usable | commands).items()))


def _documents(workspace: Workspace, kind: str) -> tuple[dict[str, Document], list[str]]:
    """Return the documents by name, and notices. The project's override the user's."""
    found, notices = {}, []
    for folder, path, is_users in _files(workspace, kind):
        try:
            fields, body = read_document(path)
        except UsageError as error:
            notices.append(f"Skipping one of the {kind}. {error.cause}")
            continue
        if kind == "skills":
            name = str(fields.get("name") or path.parent.name)
        else:
            name = ":".join(path.relative_to(folder).with_suffix("").parts)
        if body and (name := re.sub(r"[^\w:-]+", "-", name.strip().lower())[:64]) != "readme":
            found[name] = Document(path, fields, body, is_users)
    return found, notices


def _files(workspace: Workspace, kind: str) -> Iterator[tuple[Path, Path, bool]]:
    places = (settings_dir(), workspace.root / ".claude", workspace.root / ".graphcoder")
    for place in places:
        folder, is_users = place / kind, place is places[0]
        if not os.path.isdir(folder):  # noqa: PTH112
            continue
        matches = chain.from_iterable(map(folder.glob, _PATTERNS[kind]))
        for path in sorted(islice(matches, MOST_FILES)):
            is_usable = os.path.isfile(path) and storable(str(path)) == str(path)  # noqa: PTH113
            if is_usable and (is_users or may_show(workspace, path)):
                yield folder, path, is_users
