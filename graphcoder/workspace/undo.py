"""Takes recorded changes back, and keeps everything else that has happened to the files."""

import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath

from graphcoder.encoding import wide_codec
from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.workspace.diff import changes
from graphcoder.workspace.files import temporary_beside, write_bytes
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Change, Snapshots
from graphcoder.workspace.snapshots.objects import IGNORED, PERMISSIONS, SYMLINK, Entry, is_marker
from graphcoder.workspace.text import split_lines

_Edit = tuple[int, int, tuple[str, ...]]
_REBUILT = (".venv", "node_modules")


@dataclass
class Plan:
    files: list[FileChange] = field(default_factory=list)
    """From each file's present state to the one that it should have."""
    conflicts: dict[str, str] = field(default_factory=dict)
    """Why a path cannot be taken back cleanly. `files` holds what would override that."""
    blocked: dict[str, str] = field(default_factory=dict)
    """Paths that cannot be taken back at all without losing something for good."""


def plan_revert(snapshots: Snapshots, root: Path, steps: Iterable[FileChange]) -> Plan:
    """Work out how to take back `steps`, which are in the order in which they happened."""
    by_path = steps_by_path(steps)
    present = snapshots.look(list(by_path))
    plan = Plan()
    for path, chain in sorted(by_path.items()):
        now = present[path]
        if is_marker(now):
            plan.blocked[path] = "it is now too large to back up, or unreadable"
            continue
        wanted, conflict = revert_file(snapshots, chain, now)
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


def steps_by_path(steps: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Group steps by path, and join those that nobody else's change came between."""
    by_path: dict[str, list[FileChange]] = defaultdict(list)
    for step in steps:
        chain = by_path[step.path]
        before = chain.pop().before if chain and chain[-1].after == step.before else step.before
        if before != step.after:
            chain.append(FileChange(step.path, before, step.after))
    return {path: chain for path, chain in by_path.items() if chain}


def revert_file(
    snapshots: Snapshots, chain: Sequence[FileChange], now: Entry | None
) -> tuple[Entry | None, str]:
    """Return what `now` would be without the steps, and any conflict that was overridden."""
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


def merge(base: bytes, one: bytes, other: bytes, *, overrule: bool = False) -> bytes | None:
    """Merge the changes of two sides byte for byte. Return None on overlap, or if it is not text.

    With `overrule`, the changes of `other` that overlap with those of `one` are dropped.
    """
    if one in (base, other):
        return other
    if other == base:
        return one
    # Latin-1 maps each byte to a character and back, whatever the real encoding is.
    encoding = wide_codec(base) or "latin-1"
    try:
        texts = [data.decode(encoding) for data in (base, one, other)]
    except UnicodeDecodeError:
        return None
    if any("\0" in text for text in texts):
        return None
    lines, *sides = map(split_lines, texts)
    first, second = (_edits(lines, side) for side in sides)
    if overrule:
        second = [edit for edit in second if not _overlaps_any(edit, first)]
    merged = _apply(lines, sorted({*first, *second}))
    return None if merged is None else "".join(merged).encode(encoding)


def _edits(base: list[str], side: list[str]) -> list[_Edit]:
    return [
        (change.old_start, change.old_end, tuple(side[change.new_start : change.new_end]))
        for change in changes(base, side)
    ]


def _overlap(earlier: _Edit, later: _Edit) -> bool:
    (start, end, _), (next_start, next_end, _) = earlier, later
    # Two insertions at one place have no right order.
    return next_start < end or start == end == next_start == next_end


def _overlaps_any(edit: _Edit, ordered: list[_Edit]) -> bool:
    index = bisect(ordered, edit)
    neighbours = [*ordered[max(index - 1, 0) : index], edit, *ordered[index : index + 1]]
    return any(_overlap(*pair) for pair in pairwise(neighbours))


def _apply(base: list[str], edits: list[_Edit]) -> list[str] | None:
    if any(_overlap(*pair) for pair in pairwise(edits)):
        return None
    merged: list[str] = []
    position = 0
    for start, end, lines in edits:
        merged += [*base[position:start], *lines]
        position = end
    merged += base[position:]
    # A last line without a line end must stay the last.
    return merged if all(line.endswith(("\n", "\r")) for line in merged[:-1]) else None


def restore(
    snapshots: Snapshots, root: Path, files: Sequence[FileChange], folders: Mapping[str, bool]
) -> None:
    """Put all of `files` into their `after` state, or as far as can be managed none.

    `folders` says which folders should exist. One that is not empty is never removed.
    """
    # A damaged store must show before the first file is touched.
    for file in files:
        if file.after:
            snapshots.read(file.after)
    done: list[FileChange] = []
    try:
        for file in _deletions_first(files):
            _put(snapshots, root, file)
            done.append(file)
    except (OSError, ActionError) as error:
        back = [FileChange(file.path, file.after, file.before) for file in done]
        for file in _deletions_first(back):
            with suppress(OSError, ActionError):
                _put(snapshots, root, file)
        raise GraphcoderError(
            f"The files could not be restored, and were put back as they were: {error}",
            "Mend that, and try again.",
        ) from error
    for name in sorted(folders, reverse=True):
        folder = root / name
        with suppress(OSError):
            if folder.resolve() != folder:
                continue
            if folders[name]:
                folder.mkdir(parents=True, exist_ok=True)
            else:
                folder.rmdir()


def _deletions_first(files: Sequence[FileChange]) -> list[FileChange]:
    return sorted(files, key=lambda file: file.after is not None)


def _put(snapshots: Snapshots, root: Path, file: FileChange) -> None:
    path = root / file.path
    if file.after is None:
        path.unlink(missing_ok=True)
        return
    if path.is_dir() and not path.is_symlink():
        for folder in [*sorted(path.rglob("*"), reverse=True), path]:
            folder.rmdir()
    content = snapshots.read(file.after)
    if file.after.mode != SYMLINK and not path.is_symlink():
        write_bytes(path, content, file.after.mode & PERMISSIONS)
        return
    # A link is itself replaced. Writing through it would change some other file.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(path)
    if file.after.mode == SYMLINK:
        temporary.symlink_to(os.fsdecode(content))
    else:
        write_bytes(temporary, content, file.after.mode & PERMISSIONS)
    temporary.replace(path)


@dataclass
class Losses:
    """What became of the paths that were there before the changes, and that no snapshot holds."""

    gone: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)
    """Where each is now, still not stored."""


def losses_of(snapshots: Snapshots, changes: Sequence[Change]) -> Losses:
    losses = Losses()
    # For a path that appeared: the one that it came from, or None if it is new.
    origins: dict[str, str | None] = {}
    for found in snapshots.compare([change for change in changes if change["unstored"]]):
        steps = [step for step in found.unstored if step.path != "."]
        arrivals = [step for step in steps if not is_marker(step.before)]
        origins |= dict.fromkeys(step.path for step in arrivals)
        for step in steps:
            if is_marker(step.after):
                continue
            origin = origins.pop(step.path, step.path)
            if arrival := _destination(step, arrivals):
                arrivals.remove(arrival)
                origins[arrival.path] = origin
            elif origin and not _is_rebuilt(PurePath(origin)):
                losses.gone.append(origin)
    losses.moved = {origin: path for path, origin in origins.items() if origin and origin != path}
    return losses


def moved_in_files(root: Path, steps: Sequence[FileChange], began: float) -> list[str]:
    """Return the files that are older than the steps that made them, and were never stored."""
    stored = {step.before.blob for step in steps if step.before}
    return [
        step.path
        for step in steps
        if step.after and step.after.blob not in stored and _is_older(root / step.path, began)
    ]


def _destination(step: FileChange, arrivals: Iterable[FileChange]) -> FileChange | None:
    """Find where an unstored path went.

    A file's marker moves with it; a folder's name must agree.
    """
    alike = [arrival for arrival in arrivals if arrival.after == step.before]
    named = [
        arrival for arrival in alike if PurePath(arrival.path).name == PurePath(step.path).name
    ]
    return next(iter(named if step.before == IGNORED else named + alike), None)


def _is_rebuilt(path: PurePath) -> bool:
    return path.name in _REBUILT or path.suffix == ".pyc"


def _is_older(path: Path, moment: float) -> bool:
    try:
        # A file's clock lags a little behind.
        return path.lstat().st_mtime < moment - 0.02
    except OSError:
        return False
