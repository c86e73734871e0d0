"""Reads a run's result off its state."""

from pathlib import Path

from graphcoder.events import Check, Result
from graphcoder.graph.attempts.record import reported
from graphcoder.graph.checking.changes import changed_files, effects_in_scope
from graphcoder.graph.history import last_words
from graphcoder.graph.state import State, Stop
from graphcoder.text import storable
from graphcoder.workspace.snapshots.history import Snapshots


def result_of(state: State, thread: str, snapshot_key: str, stop: Stop) -> Result:
    """Runs git. The usage is left empty: only the driver knows where its run began."""
    turn = state["turn"]
    snapshots = Snapshots(Path(state["setup"]["workspace"]), snapshot_key)
    files = changed_files(snapshots, effects_in_scope(state))
    return Result(
        thread_id=thread,
        status=stop["status"],
        verified=turn["verified"],
        text=last_words(state["messages"][turn["start"] :]),
        changed_files=tuple(sorted(storable(file.path) for file in files)),
        checks=tuple(
            Check(command=check["command"], passed=check["outcome"] == "passed")
            for check in turn["checks"]
            if check["outcome"] != "not_run"
        ),
        failed_before=tuple(
            check["command"] for check in turn["checks"] if check["outcome"] == "failed_before"
        ),
        review=turn["review"],
        cause=stop["cause"],
        remedy=stop["remedy"],
        attempts=reported(turn.get("attempts")),
    )
