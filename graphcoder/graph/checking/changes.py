"""What the agent has done to the files. These functions read the snapshot store."""

from collections.abc import Sequence
from pathlib import Path

from graphcoder.graph.control import control
from graphcoder.graph.state import Effect, State
from graphcoder.text import storable
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.undo import revert_file, steps_by_path


def snapshots_of(state: State) -> Snapshots:
    return Snapshots(Path(state["setup"]["workspace"]), control().snapshot_key)


def effects_in_scope(state: State) -> list[Effect]:
    """Without another machine's: a subagent may hand those over after the thread has moved."""
    here = state["setup"].get("machine")
    effects = state.get("effects", [])[state["turn"]["scope_effects"] :]
    return [effect for effect in effects if effect.get("machine", here) == here]


def changed_files(snapshots: Snapshots, effects: Sequence[Effect]) -> list[FileChange]:
    """The net change, without the reports and caches that checks created.

    Where the user edited a file between two calls, their edit is on both sides of the change.
    """
    steps = list(zip(effects, _steps(snapshots, effects), strict=True))
    by_agent = {
        file.path for effect, files in steps if effect["source"] != "check" for file in files
    }
    changed = []
    for path, chain in sorted(steps_by_path(file for _, files in steps for file in files).items()):
        after = chain[-1].after
        before, _ = revert_file(snapshots, chain, after)
        if before != after and (before is not None or path in by_agent):
            changed.append(FileChange(path, before, after))
    return changed


def touched(snapshots: Snapshots, effects: Sequence[Effect]) -> set[str]:
    return {file.path for files in _steps(snapshots, effects) for file in files}


def _steps(snapshots: Snapshots, effects: Sequence[Effect]) -> list[list[FileChange]]:
    """Each effect's files, without those that changed after a crash had ended its call."""
    steps = snapshots.steps([effect["change"] for effect in effects])
    return [
        [file for file in files if not is_doubtful(effect, file)]
        for effect, files in zip(effects, steps, strict=True)
    ]


def is_doubtful(effect: Effect, file: FileChange) -> bool:
    return storable(file.path) in effect.get("after_crash", ())
