"""Asks git which files one of its commands would come upon. Paths are from the repository's top."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphcoder.policy.shell.options import Arguments
from graphcoder.workspace.git import read_git

_SELECTING = (
    *("cached", "staged", "all", "follow", "no-merges", "merges", "first-parent", "i"),
    *("n", "max-count", "author", "grep", "since", "until", "S", "G", "diff-filter"),
)
_ONLY_NAMES = ("--name-only", "-z", "--no-relative", "--no-textconv", "--ignore-submodules")
# `git diff` would write to the index.
_LEAVE_THE_INDEX = ("-c", "diff.autoRefreshIndex=false")


@dataclass(frozen=True)
class Command:
    name: str
    given: Arguments
    operands: list[str]
    """Revisions and paths."""
    after_dashes: list[str] | None
    """If there is a `--`, these operands are paths and the others are not."""
    folder: Path

    @property
    def paths(self) -> list[str]:
        return [word for word in self.operands if self._is_path(word)]

    @property
    def revisions(self) -> list[str]:
        return [word for word in self.operands if not self._is_path(word)]

    def _is_path(self, word: str) -> bool:
        if self.after_dashes is not None:
            return word in self.after_dashes
        return word[:1] == ":" or "*" in word or os.path.lexists(self.folder / word)


def indexed(folder: Path, paths: Sequence[str], *options: str) -> list[str] | None:
    """None, here and below, if git did not say."""
    return _names(folder, "ls-files", "--full-name", "-z", *options, "--", *paths or [":/"])


def uncommitted(command: Command) -> list[str] | None:
    listing = ("diff-index", *_ONLY_NAMES, "HEAD", "--", *command.paths)
    changed = _names(command.folder, *listing)
    return indexed(command.folder, command.paths) if changed is None else changed


def searched(command: Command) -> list[str] | None:
    """By `git grep`."""
    given, options = command.given, ["--cached"]
    if given.has("no-index", "untracked"):
        skips = given.has("exclude-standard") or not given.has("no-index", "no-exclude-standard")
        options += ["--others", *(["--exclude-standard"] if skips else [])]
    paths = command.paths or ["."]
    found = indexed(command.folder, paths, *options)
    for revision in command.revisions if found is not None else ():
        found = [*(found or []), *(indexed(command.folder, paths, f"--with-tree={revision}") or [])]
    return found


def compared(command: Command) -> list[str] | None:
    """By `git diff`, `show` or `log`. The repository's settings must name no program."""
    given = command.given
    options = [_spelled(name, value) for name, value in given.options if name in _SELECTING]
    # A rename is listed under its new name only.
    options += [] if given.has("diff-filter", "follow") else ["--no-renames"]
    options += [] if command.name == "diff" else ["--format="]
    revisions = [word for word in command.revisions if command.name == "diff" or ":" not in word]
    arguments = (*_ONLY_NAMES, *options, *revisions, "--", *command.paths)
    return _names(command.folder, *_LEAVE_THE_INDEX, command.name, *arguments)


def _spelled(name: str, value: str) -> str:
    if len(name) == 1:
        return f"-{name}{value}"
    return f"--{name}={value}" if value else f"--{name}"


def _names(folder: Path, *arguments: str) -> list[str] | None:
    listing = read_git(folder, *arguments)
    return None if listing is None else re.findall(r"[^\0\n]+", os.fsdecode(listing))
