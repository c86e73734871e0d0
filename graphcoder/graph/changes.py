"""What a turn has done to the files. These functions run git."""

from collections.abc import Sequence
from pathlib import Path

from graphcoder.graph.control import thread_id
from graphcoder.graph.state import Effect, State
from graphcoder.workspace.snapshots import FileChange, Snapshots


def snapshots_of(state: State) -> Snapshots:
    return Snapshots(Path(state["setup"]["workspace"]), thread_id())


def effects_in_scope(state: State) -> list[Effect]:
    return state.get("effects", [])[state["turn"]["scope_effects"] :]


def changed_files(snapshots: Snapshots, effects: Sequence[Effect]) -> list[FileChange]:
    """The net change, without the reports and caches that checks created."""
    if not effects:
        return []
    everything = snapshots.net([effect["change"] for effect in effects])
    by_checks = touched(snapshots, [effect for effect in effects if effect["source"] == "check"])
    if not by_checks:
        return everything
    by_agent = touched(snapshots, [effect for effect in effects if effect["source"] != "check"])
    return [file for file in everything if file.before is not None or file.path in by_agent]


def touched(snapshots: Snapshots, effects: Sequence[Effect]) -> set[str]:
    return {file.path for effect in effects for file in snapshots.files(effect["change"])}
