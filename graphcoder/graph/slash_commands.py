"""Turns `/name arguments` into the task that the Markdown command of that name describes."""

import re
import shlex

from graphcoder.storage.images import inert
from graphcoder.text import ATTACHMENT
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.skills import Document, find_commands

COMMAND = re.compile(r"/([\w:-]+)(?:\s+|$)")
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\b|\$([1-9])(?![.,]?\d)")


def command_for(workspace: Workspace, line: str) -> Document | None:
    """Find the line's command on disk. One in a subfolder answers to its own name, if unique."""
    if (match := COMMAND.match(line)) is None:
        return None
    commands, name = find_commands(workspace), match[1].lower()
    nested = [command for full, command in commands.items() if full.endswith(f":{name}")]
    return commands.get(name) or (nested[0] if len(nested) == 1 else None)


def expanded(workspace: Workspace, task: str) -> str:
    """Return the task with its command expanded, if it names one. Reads the disk."""
    typed, mark, attached = task.partition(ATTACHMENT)
    if (command := command_for(workspace, typed)) is None:
        return task
    arguments = "".join(typed.split(maxsplit=1)[1:]).strip()
    words = [arguments, *_words(arguments), *[""] * 9]
    text, used = _PLACEHOLDER.subn(lambda match: words[int(match[1] or 0)], inert(command.body))
    if arguments and not used:
        text = f"{text}\n\n{arguments}"
    if command.path.name.lower() == "skill.md":
        text = f"{text}\n\nThe skill's folder: {command.path.parent}"
    return (text.strip() or typed) + mark + attached


def _words(arguments: str) -> list[str]:
    splitter = shlex.shlex(arguments, posix=True)
    splitter.whitespace_split, splitter.commenters, splitter.escape = True, "", ""
    try:
        return list(splitter)
    except ValueError:  # An apostrophe.
        return arguments.split()
