"""What became of the files that no snapshot holds, and where their content may live on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.entries import IGNORED, is_marker
from graphcoder.workspace.snapshots.history import Change, Snapshots

_REBUILT = (".venv", "node_modules")


@dataclass
class Losses:
    """Of paths that were there before the changes."""

    gone: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)
    """Where each is now, still not stored."""


def losses_of(snapshots: Snapshots, changes: Sequence[Change]) -> Losses:
    losses = Losses()
    # For a path that appeared: the one that it came from, or None if it is new.
    origins: dict[str, str | None] = {}
    for change in changes:
        steps = snapshots.unstored_steps(change)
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


def brought_in(root: Path, steps: Sequence[FileChange], began: float) -> list[str]:
    """Files that are older than the steps which made them, and came from no stored file."""
    stored = {step.before.blob for step in steps if step.before}
    return [
        step.path
        for step in steps
        if step.after and step.after.blob not in stored and _is_older(root / step.path, began)
    ]


def _destination(step: FileChange, arrivals: Iterable[FileChange]) -> FileChange | None:
    """A file's marker moves with it. All folders have the same one, so their names must agree."""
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
