"""Finds the files that a recursive reader, such as `grep -r`, would open."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from graphcoder.workspace.paths import real_path, repository_top
from graphcoder.workspace.patterns import translate
from graphcoder.workspace.walk import Deadline, Ignores

_OWN_IGNORE_FILES = {".ignore", ".rgignore"}


@dataclass(frozen=True)
class Traversal:
    """A recursive read of some folders, as by `grep -r`."""

    starts: list[str]
    only: list[str] = field(default_factory=list)
    """If there are any, a file's name must match one of these."""
    skipped_files: list[str] = field(default_factory=list)
    skipped_folders: list[str] = field(default_factory=list)
    skips_dot_files: bool = False
    skips_ignored: bool = False
    follows_links: bool = False

    def takes(self, path: str, is_folder: bool) -> bool:
        """Return whether the globs let `path` through. It begins with one of `starts`."""
        skipped = self.skipped_folders if is_folder else self.skipped_files
        if any(_matches(glob, path) for glob in skipped):
            return False
        return is_folder or not self.only or any(_matches(glob, path) for glob in self.only)


def _matches(glob: str, path: str) -> bool:
    if "/" in glob:
        return _regex(glob).fullmatch(path) is not None
    return fnmatchcase(path.rpartition("/")[2], glob)


@lru_cache
def _regex(glob: str) -> re.Pattern[str]:
    return re.compile(translate(glob.removeprefix("/")), re.DOTALL)


def traverse(traversal: Traversal, cwd: Path, deadline: Deadline) -> Iterator[tuple[Path, Path]]:
    """Yield each file as it is spelled and as it resolves. Shallow ones come first."""
    for start in traversal.starts:
        yield from _files_under(start, traversal, cwd, deadline)


def _files_under(
    given: str, traversal: Traversal, cwd: Path, deadline: Deadline
) -> Iterator[tuple[Path, Path]]:
    start = real_path(cwd / given)
    prefix = "".join(f"{name}/" for name in Path(given).parts)
    heeds_rules = traversal.skips_ignored and repository_top(start)
    ignores = Ignores.at(start, start) if heeds_rules else None
    skips = not any(os.path.lexists(p / name) for p in start.parents for name in _OWN_IGNORE_FILES)
    pending = deque([(start, prefix, ignores, skips)])
    entered = {start}
    while pending and not deadline.passed():
        folder, prefix, ignores, skips = pending.popleft()
        entries = entries_of(folder)
        # These files can bring back anything that would be skipped.
        skips = skips and _OWN_IGNORE_FILES.isdisjoint(entry.name for entry in entries)
        for entry in entries:
            is_link = entry.is_symlink()
            if is_link and not traversal.follows_links:
                continue
            path = folder / entry.name
            real = real_path(path) if is_link else path
            is_folder = os.path.isdir(real) if is_link else entry.is_dir()  # noqa: PTH112
            if not traversal.takes(prefix + entry.name, is_folder):
                continue
            if skips and _is_skipped(traversal, path, is_folder, ignores):
                continue
            if not is_folder:
                yield path, real
            elif real not in entered:
                entered.add(real)
                inner = ignores and ignores.inside(real)
                pending.append((real, f"{prefix}{entry.name}/", inner, skips))


def _is_skipped(traversal: Traversal, path: Path, is_folder: bool, ignores: Ignores | None) -> bool:
    # A `!name` line brings back even a dot file.
    if ignores and (verdict := ignores.verdict(path, is_folder)) is not None:
        return verdict
    return traversal.skips_dot_files and path.name.startswith(".")


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (OSError, ValueError):
        return []
