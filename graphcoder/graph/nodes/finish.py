"""Records how the run ended, and reports its result."""

import asyncio
from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from graphcoder import events
from graphcoder.graph import history, plans
from graphcoder.graph.effects import EffectRecorder
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.run import Run
from graphcoder.graph.state import Attempts, Stop, Turn
from graphcoder.text import storable
from graphcoder.verify.changes import Effect
from graphcoder.verify.checks import CheckRun


async def finish(state: NodeState, run: Run) -> None:
    stop = state.loop["stop"] or Stop(status="done", cause="", remedy="")
    turn, plan = state.turn, state.turn["plan"]
    state.write(**await EffectRecorder(run, turn).wind_down())
    if state.turn["verified"] and not state.manual_action:
        state.write(turn={"verified_files": await asyncio.to_thread(run.snapshots.take)})
    elif turn["verified"] and not state.turn["verified"]:
        run.notify("Files changed after the checks had run, so they are not verified.")
    if stop["status"] == "done" and turn["subtask"] < len(plan) and plans.open_todos(state.view):
        todos = plans.todos_of(plan, finished=len(plan))
        state.write(view=plans.show_todos(todos, len(state.messages), run.emit))
    state.write(turn={"status": stop["status"]}, demand=None)
    run.emit(await result_of(run, stop, state.turn, state.messages, state.effects))


async def result_of(
    run: Run, stop: Stop, turn: Turn, messages: Sequence[AnyMessage], effects: Sequence[Effect]
) -> events.Result:
    """Return the run's result. Its usage is left empty: only the driver knows where it began."""
    files = await asyncio.to_thread(run.changes(turn, effects).files)
    return events.Result(
        thread_id=run.thread,
        status=stop["status"],
        verified=turn["verified"],
        text=history.last_words(messages[turn["start"] :]),
        changed_files=tuple(sorted(storable(file.path) for file in files)),
        checks=_reported_checks(turn["checks"]),
        failed_before=tuple(
            c["command"] for c in turn["checks"] if c["outcome"] == "failed_before"
        ),
        review=turn["review"],
        cause=stop["cause"],
        remedy=stop["remedy"],
        attempts=reported_attempts(turn.get("attempts", {})),
    )


def reported_attempts(record: Attempts) -> tuple[events.Attempt, ...]:
    return tuple(
        events.Attempt(
            number=number,
            status=attempt["status"],
            applied=bool(record.get("applied")) and number == record["winner"],
            verified=attempt["verified"],
            text=attempt["text"],
            changed_files=tuple(attempt["files"]),
            checks=_reported_checks(attempt["checks"]),
            review=attempt["review"],
            cause=attempt["cause"],
        )
        for number, attempt in enumerate(record.get("each", []), 1)
    )


def _reported_checks(checks: Sequence[CheckRun]) -> tuple[events.Check, ...]:
    return tuple(
        events.Check(command=check["command"], passed=check["outcome"] == "passed")
        for check in checks
        if check["outcome"] != "not_run"
    )
