"""A stored turn's attempts, for people to inspect."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.graph.attempts.record import reported
from graphcoder.graph.state import State
from graphcoder.threads.elsewhere import other_machine
from graphcoder.threads.turn_files import require_snapshots, turn_of
from graphcoder.workspace.snapshots.history import Snapshots


def attempt_diff(state: State, thread: str, turn: int, number: int) -> str:
    """What one attempt changed in its copy, whether or not it was applied. Blocks."""
    record = turn_of(state, turn).get("attempts") or {}
    if not (each := record.get("each")):
        raise UsageError(f"Turn {turn} had no attempts.", "Leave out --attempt, or give --turn.")
    if not 1 <= number <= len(each):
        raise UsageError(f"There is no attempt {number}.", f"Turn {turn} had {len(each)}.")
    if machine := other_machine(record):
        cause = f"These attempts ran on {machine}, and their snapshots are there."
        raise GraphcoderError(cause, "Run `graphcoder diff` there.")
    require_snapshots(Path(record["origin"]))
    snapshots, change = Snapshots(Path(record["origin"]), thread), each[number - 1]["change"]
    return snapshots.diff(snapshots.files(change)) if change else ""


def described(state: State) -> list[dict[str, Any]]:
    entries = []
    for turn in range(1, state.get("turn", {}).get("number", 0) + 1):
        record = turn_of(state, turn).get("attempts", {})
        for attempt in reported(record):
            status = "running" if attempt.number in record["due"] else attempt.status
            entries.append({"turn": turn, **asdict(attempt), "status": status})
    return entries
