"""The paths that a command such as `ls` prints, which another command may then read."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from graphcoder.policy.shell import git, searches
from graphcoder.policy.shell.find import found_by
from graphcoder.policy.shell.options import Grammar, split
from graphcoder.policy.shell.sweeps import entries_of, swept
from graphcoder.workspace.finding.listing import Deadline

# Without repetition, grep and Python agree on these, and matching is quick.
_SIMPLE = r"\^?(?:[\w/.-]|\\\.)+\$?"
_SIMPLE_EXTENDED = r"(?:[\w/.^$|-]|\\\.|\([\w/|-]+\)){1,100}"


def named_by(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    """The paths that a command spells out or finds, relative to `folder`."""
    program, *arguments = words
    if program == "find":
        yield from found_by(arguments, folder, deadline)
    elif program in ("echo", "printf", "ls"):
        yield from (path for path in arguments if os.path.lexists(folder / path))


def listed_by(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    """The paths that a command comes upon by itself, relative to `folder`."""
    program, *arguments = words
    if program == "ls":
        yield from _ls(arguments, folder, deadline)
    elif program == "git":
        yield from git.listed_by(arguments, folder)
    elif program == "rg" and (sweep := searches.listed_by_rg(arguments)):
        for start in sweep.starts:
            for path, _ in swept(sweep, folder, start, deadline):
                yield os.path.relpath(path, folder)


def filter_of(words: Sequence[str]) -> Callable[[str], bool] | None:
    """Which lines a command lets through, if it is a simple `grep`."""
    given = split(words[1:], Grammar("Ev"))
    if words[0] != "grep" or given.unlisted or len(given.operands) != 1:
        return None
    pattern = given.operands[0]
    if not re.fullmatch(_SIMPLE_EXTENDED if given.has("E") else _SIMPLE, pattern):
        return None
    if pattern.count("(") > 3:
        return None
    return lambda line: bool(re.search(pattern, line)) != given.has("v")


def _ls(words: Sequence[str], folder: Path, deadline: Deadline) -> Iterator[str]:
    given = split(words, Grammar())
    shows_dots = given.has("a", "A", "f", "all", "almost-all")
    pending = [] if given.has("d", "directory") else list(given.operands or [""])
    while pending and not deadline.passed():
        place = pending.pop()
        for entry in entries_of(folder / place):
            if shows_dots or not entry.name.startswith("."):
                yield (name := str(Path(place, entry.name)))
                if given.has("R", "recursive") and entry.is_dir(follow_symlinks=False):
                    pending.append(name)
