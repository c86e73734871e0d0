"""Records how the run ended, and reports it."""

import asyncio

from graphcoder.events import Notice
from graphcoder.graph.acting.effects import wind_down
from graphcoder.graph.attempts.places import remove_checkpoints
from graphcoder.graph.checking.changes import snapshots_of
from graphcoder.graph.control import control, emit, thread_id
from graphcoder.graph.limits import reached
from graphcoder.graph.outcome import result_of
from graphcoder.graph.planning import todos
from graphcoder.graph.routing import is_unchanged_answer
from graphcoder.graph.starting.demands import demanded
from graphcoder.graph.state import State, Stop, applied, combined

_DONE = Stop(status="done", cause="", remedy="")


def ending(state: State) -> Stop:
    is_done = state["turn"]["status"] == "done" or is_unchanged_answer(state)
    return state["loop"]["stop"] or (None if is_done else reached(state)) or _DONE


async def finish(state: State) -> State:
    turn, stop = state["turn"], ending(state)
    update = combined(await wind_down(state), {"turn": {"status": stop["status"]}, "demand": None})
    is_verified = applied(state, update)["turn"]["verified"]
    if is_verified and not demanded(state):
        token = await asyncio.to_thread(snapshots_of(state).take)
        update = combined(update, {"turn": {"verified_files": token}})
    elif turn["verified"] and not is_verified:
        emit(Notice(text="Files changed after the checks had run, so they are not verified."))
    plan = turn["plan"]
    if stop["status"] == "done" and turn["subtask"] < len(plan) and todos.has_open(state):
        update = combined(update, todos.updated(state, todos.of_plan(plan, len(plan))))
    await remove_checkpoints(turn.get("attempts"))
    emit(
        await asyncio.to_thread(
            result_of, applied(state, update), thread_id(), control().snapshot_key, stop
        )
    )
    return update
