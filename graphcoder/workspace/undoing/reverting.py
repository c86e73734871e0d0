"""Works out how to take changes back while keeping everything else that happened to the files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphcoder.workspace.contents.merge import merge
from graphcoder.workspace.snapshots import Entry, FileChange, Snapshots
from graphcoder.workspace.snapshots.entries import SYMLINK, is_marker


@dataclass
class Plan:
    files: list[FileChange] = field(default_factory=list)
    """From each file's present state to the one that it should have."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """Why a path cannot be taken back cleanly. `files` holds what would override that."""
    blocked: dict[str, str] = field(default_factory=dict)
    """Paths that cannot be taken back at all without losing something for good."""


def plan_revert(snapshots: Snapshots, root: Path, steps: Iterable[FileChange]) -> Plan:
    """`steps` are in the order in which they happened."""
    by_path = chains(steps)
    present = snapshots.look(list(by_path))
    plan = Plan()
    for path, chain in sorted(by_path.items()):
        now = present[path]
        if is_marker(now):
            plan.blocked[path] = "it is now too large to back up, or unreadable"
            continue
        wanted, conflict = taken_back(snapshots, chain, now)
        if conflict:
            plan.conflicts[path] = conflict
        if wanted != now:
            plan.files.append(FileChange(path, now, wanted))
    going = {root / file.path for file in plan.files if file.after is None}
    for file in plan.files:
        if file.after and (obstacle := _obstacle(root / file.path, going)):
            plan.blocked[file.path] = obstacle
    plan.files = [file for file in plan.files if file.path not in plan.blocked]
    return plan


def chains(steps: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Each path's steps. Those that nobody else came between are joined into one."""
    by_path: dict[str, list[FileChange]] = defaultdict(list)
    for step in steps:
        chain = by_path[step.path]
        before = chain.pop().before if chain and chain[-1].after == step.before else step.before
        if before != step.after:
            chain.append(FileChange(step.path, before, step.after))
    return {path: chain for path, chain in by_path.items() if chain}


def taken_back(
    snapshots: Snapshots, chain: Sequence[FileChange], now: Entry | None
) -> tuple[Entry | None, str]:
    """What `now` would be without the steps, and the conflict that had to be overridden, if any."""
    if now == chain[0].before:
        return now, ""
    conflict = ""
    for step in reversed(chain):
        if now in (step.after, step.before):
            now = step.before
        elif merged := _merged(snapshots, step, now):
            now = merged
        else:
            conflict = _conflict(step, now)
            now = _merged(snapshots, step, now, overrule=True) or step.before
    return now, conflict


def _merged(
    snapshots: Snapshots, step: FileChange, now: Entry | None, *, overrule: bool = False
) -> Entry | None:
    base, old = step.after, step.before
    if not (base and old and now) or SYMLINK in (base.mode, old.mode, now.mode):
        return None
    content = merge(
        snapshots.read(base), snapshots.read(old), snapshots.read(now), overrule=overrule
    )
    changed_bits = base.mode ^ old.mode
    mode = now.mode & ~changed_bits | old.mode & changed_bits
    return None if content is None else snapshots.add(mode, content)


def _conflict(step: FileChange, now: Entry | None) -> str:
    if now is None:
        return "it has been deleted since"
    if step.before is None:
        return "it would be deleted, but has been edited since"
    if step.after is None:
        return "another file has been made in its place"
    return "the same part has been edited since"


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
