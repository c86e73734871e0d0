"""Reads the instructions for the model: the user's, the project's, and those of subfolders."""

import os
from contextlib import suppress
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.locations import settings_dir
from graphcoder.workspace.files import read_text
from graphcoder.workspace.paths import Workspace, real_path

MAX_INSTRUCTION_CHARS = 40_000
_NAMES = ("AGENTS.md", "CLAUDE.md")
# What is installed there was written for its own project's agents.
_FOREIGN = frozenset({"node_modules", "site-packages", ".venv", ".git"})


def may_show(workspace: Workspace, path: Path) -> bool:
    """Return whether a project's file may reach the model without a call through the gate."""
    resolved = real_path(path)
    return workspace.contains(resolved) and not any(map(workspace.hidden, (path, resolved)))


def user_instructions() -> str:
    return _text(settings_dir() / "AGENTS.md")


def instruction_files(workspace: Workspace, index_file: str) -> dict[str, str]:
    """Return the text of AGENTS.md, CLAUDE.md and the index file, by name, without repeats."""
    found: dict[str, str] = {}
    for name in filter(None, (*_NAMES, index_file)):
        with suppress(ActionError):
            path = workspace.resolve(name)
            if not any(map(workspace.hidden, (workspace.spelled(name), path))):
                text = _text(path, name=name)
                if text and text not in found.values():
                    found[name] = text
    return found


def nested_instructions(workspace: Workspace, touched: Path, max_chars: int) -> dict[str, str]:
    """Return the instructions of each subfolder on the way to `touched`, outermost first."""
    found: dict[str, str] = {}
    folder = workspace.root
    for part in touched.relative_to(folder).parts if touched.is_relative_to(folder) else ():
        if part in _FOREIGN:
            break
        folder /= part
        for path in (folder / name for name in _NAMES):
            if os.path.lexists(path) and may_show(workspace, path):
                text = _text(path, min(max_chars, MAX_INSTRUCTION_CHARS))
                if text and text not in found.values():
                    found[workspace.name(path)] = text
    return found


def _text(path: Path, max_chars: int = MAX_INSTRUCTION_CHARS, name: str = "") -> str:
    try:
        text = read_text(path, 4 * max_chars + 4).strip()
    except ActionError:
        return ""
    if len(text) > max_chars:
        return f"{text[:max_chars]}\n[Cut here. Read {name or path} for the rest.]"
    return text
