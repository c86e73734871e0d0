"""Looks through the files that a recursive reader, such as `grep -r`, would open."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from graphcoder.policy.shell.usage import Sweep
from graphcoder.workspace.walk import Deadline, Ignores

_OWN_IGNORE_FILES = {".ignore", ".rgignore"}


def swept(sweep: Sweep, cwd: Path, given: str, deadline: Deadline) -> Iterator[tuple[Path, Path]]:
    """Each file as it is spelled and as it resolves, shallow ones first, until the deadline."""
    start = Path(os.path.realpath(cwd / given))
    prefix = "".join(f"{name}/" for name in Path(given).parts)
    in_git = any(os.path.lexists(place / ".git") for place in (start, *start.parents))
    ignores = Ignores.at(start, start) if sweep.skips_ignored and in_git else None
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
            if is_link and not sweep.follows_links:
                continue
            path = folder / entry.name
            real = Path(os.path.realpath(path)) if is_link else path
            is_folder = os.path.isdir(real) if is_link else entry.is_dir()  # noqa: PTH112
            if not sweep.takes(prefix + entry.name, is_folder):
                continue
            if skips and _is_skipped(sweep, path, is_folder, ignores):
                continue
            if not is_folder:
                yield path, real
            elif real not in entered:
                entered.add(real)
                pending.append(
                    (real, f"{prefix}{entry.name}/", ignores and ignores.inside(real), skips)
                )


def _is_skipped(sweep: Sweep, path: Path, is_folder: bool, ignores: Ignores | None) -> bool:
    # A `!name` line brings back even a dot file.
    if ignores and (verdict := ignores.verdict(path, is_folder)) is not None:
        return verdict
    return sweep.skips_dot_files and path.name.startswith(".")


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (OSError, ValueError):
        return []
