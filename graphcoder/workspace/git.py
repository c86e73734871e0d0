"""Reads the user's repository without writing to it or running anything that it configures."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from graphcoder.environment import command_environment
from graphcoder.text import clip, count
from graphcoder.workspace.programs import find_program

TIMEOUT_SECONDS = 5.0
MAX_CHANGED_FILES = 20
MAX_COMMITS = 5
_LINE_CHARS = 160

_ENVIRONMENT = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A partial clone would fetch missing objects, through a program that its config names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
_SETTINGS = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.quotePath=false",
    "color.status=false",
    "status.relativePaths=true",
    "log.showSignature=false",
)


def git_state(root: Path) -> str:
    """The branch, changed files and last commits in a few lines; empty outside a repository."""
    if read_git(root, "rev-parse", "--is-inside-work-tree") != b"true\n":
        return ""
    branch = _lines(read_git(root, "symbolic-ref", "--short", "--quiet", "HEAD"))
    lines = [f"Branch: {branch[0] if branch else 'none (detached HEAD)'}", *_changed_files(root)]
    log = read_git(root, "log", f"-{MAX_COMMITS}", "--format=%h %s", "--encoding=UTF-8")
    if commits := _lines(log):
        lines += ["Last commits:", *commits]
    return "\n".join(lines)


def read_git(folder: Path, *arguments: str, emptied: Sequence[str] = ()) -> bytes | None:
    """What a git command prints; None if git is missing, fails or takes too long.

    The settings named in `emptied` are read as empty.
    """
    if (program := find_program("git")) is None:
        return None
    inherited = command_environment()
    environment = {name: inherited[name] for name in inherited if not name.startswith("GIT_")}
    options = [part for setting in _SETTINGS for part in ("-c", setting)]
    # Unlike -c, this option takes a name with "=" in it.
    options += [f"--config-env={name}=GRAPHCODER_EMPTY" for name in emptied]
    try:
        return subprocess.run(
            [program, *options, *arguments],
            cwd=folder,
            env=environment | _ENVIRONMENT | {"GRAPHCODER_EMPTY": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def _changed_files(root: Path) -> list[str]:
    status = _status(root)
    if status is None:
        return [f"Changed files: unknown (git status failed or took over {TIMEOUT_SECONDS:g} s)"]
    if not status:
        return ["Changed files: none"]
    lines = ["Changed files:", *_lines(status, MAX_CHANGED_FILES)]
    if (more := status.count(b"\n") - MAX_CHANGED_FILES) > 0:
        lines.append(f"… and {count(more, 'more file')}")
    return lines


def _status(root: Path) -> bytes | None:
    settings = read_git(root, "config", "--list", "--name-only", "-z")
    if settings is None:
        return None
    # To compare a touched file git would run its filter, and in a submodule that one's filters.
    filters = [name for name in os.fsdecode(settings).split("\0") if name.startswith("filter.")]
    options = ("--short", "--no-branch", "--no-renames", "-unormal", "--ignore-submodules=dirty")
    return read_git(root, "status", *options, "--", ".", emptied=filters)


def _lines(output: bytes | None, limit: int = MAX_COMMITS) -> list[str]:
    lines = (output or b"").split(b"\n", limit)[:limit]
    return [clip(_printable(line), _LINE_CHARS) for line in lines if line]


def _printable(line: bytes) -> str:
    text = line[: 4 * _LINE_CHARS + 4].decode(errors="replace")
    return "".join(character if character.isprintable() else " " for character in text)
