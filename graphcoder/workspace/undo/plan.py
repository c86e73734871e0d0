"""Plans how to take steps back, given what the files are now."""

import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.objects import (
    FOLDER,
    PERMISSIONS,
    Entry,
    as_file,
    is_folder,
    is_marker,
)
from graphcoder.workspace.undo import git_state
from graphcoder.workspace.undo.merge import revert_file, steps_by_path


@dataclass
class Plan:
    files: list[FileChange] = field(default_factory=list)
    """From each file's present state to the one that it should have."""
    folders: list[FileChange] = field(default_factory=list)
    conflicts: dict[str, str] = field(default_factory=dict)
    """Why a path cannot be taken back cleanly. `files` holds what would override that."""
    blocked: dict[str, str] = field(default_factory=dict)
    """The project's own files that something is in the way of."""
    left: dict[str, str] = field(default_factory=dict)
    """Why a path stays as it is. These do not hold the others up."""


def plan_revert(
    snapshots: Snapshots,
    root: Path,
    steps: Iterable[FileChange],
    *,
    aside: Collection[str] = (),
    force: bool = False,
    large_bytes: int = 0,
) -> Plan:
    """Work out how to take back `steps`, which are in the order in which they happened.

    A path that is `aside`, and has changed since, is left unless by `force`: builds and git change
    such files all the time. A file that would be lost is stored first, up to `large_bytes`.
    """
    steps = list(steps)
    files = [FileChange(step.path, as_file(step.before), as_file(step.after)) for step in steps]
    present = snapshots.look(list(steps_by_path(files)), large_bytes=large_bytes)
    chains = steps_by_path(snapshots.resolved(files))
    plan = Plan(folders=_plan_folders(root, steps))
    git = git_state.Repositories(snapshots, root, chains)
    for path, chain in sorted(chains.items()):
        now = present[path]
        wanted, conflict = git.revert(path, now) or revert_file(snapshots, chain, now)
        if is_marker(now) and wanted != now:
            plan.left[path] = "it is now too large to keep a copy of, or unreadable"
        elif conflict and path in aside and not force:
            plan.left[path] = conflict
        else:
            plan.conflicts |= {path: conflict} if conflict else {}
            plan.files += [FileChange(path, now, wanted)] if wanted != now else []
    lost = snapshots.lacks(file.after for file in plan.files if file.after)
    plan.left |= {f.path: "there is no copy of how it was" for f in plan.files if f.after in lost}
    git.keep_coherent(plan.files, plan.folders, plan.left)
    going = {root / f.path for f in plan.files if f.after is None and f.path not in plan.left}
    for file in plan.files:
        if file.after and (obstacle := _obstacle(root / file.path, going)):
            (plan.left if file.path in aside else plan.blocked)[file.path] = obstacle
    staying = plan.left.keys() | plan.blocked.keys()
    plan.files = [file for file in plan.files if file.path not in staying]
    plan.conflicts = {path: why for path, why in plan.conflicts.items() if path not in plan.left}
    return plan


def _plan_folders(root: Path, steps: list[FileChange]) -> list[FileChange]:
    first: dict[str, Entry | None] = {}
    last: dict[str, Entry | None] = {}
    for step in steps:
        before, after = (end if is_folder(end) else None for end in (step.before, step.after))
        if (before or after) and not (is_marker(step.before) or is_marker(step.after)):
            first.setdefault(step.path, before)
            last[step.path] = after
    planned = []
    for path, wanted in first.items():
        now = _folder_at(root / path)
        is_as_left = now == last[path] or (now and last[path] == FOLDER)
        # One that somebody has made again, removed or given another mode is theirs.
        if wanted != last[path] and wanted != now and is_as_left:
            planned.append(FileChange(path, now, wanted))
    return planned


def _folder_at(path: Path) -> Entry | None:
    try:
        mode = path.lstat().st_mode
    except OSError:
        return None
    return FOLDER._replace(mode=FOLDER.mode | mode & PERMISSIONS) if stat.S_ISDIR(mode) else None


def _obstacle(path: Path, going: set[Path]) -> str:
    for parent in reversed(path.parents):
        if parent in going:
            return ""
        if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
            return f"{parent.name} is no longer a folder"
    if path.is_symlink() or path.is_file() or not path.exists():
        return ""
    inside = (item for item in path.rglob("*") if item.is_symlink() or not item.is_dir())
    is_clear = path.is_dir() and all(item in going for item in inside)
    return "" if is_clear else "something else is in its place"
