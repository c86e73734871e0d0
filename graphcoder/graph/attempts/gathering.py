"""Reads how the attempts stand off their checkpoints, and puts their questions to the user."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from langgraph.types import StateSnapshot, interrupt

from graphcoder.graph import history, spending
from graphcoder.graph.acting.answers import Answer
from graphcoder.graph.attempts import working
from graphcoder.graph.attempts.files import taken_in
from graphcoder.graph.attempts.record import Attempt, Attempts, unasked, waiting
from graphcoder.graph.control import control
from graphcoder.graph.limits import MAX_FAULTS
from graphcoder.graph.nodes.approval import granted
from graphcoder.graph.state import State, Stop, applied, combined
from graphcoder.storage.machine import this_machine
from graphcoder.text import clip_middle
from graphcoder.workspace.snapshots.history import Snapshots

_FINAL = ("done", "checks_failed", "changes_requested", "cycle", "context_full")
_LONGEST_TEXT = 4000
_CUT_SHORT = Stop(status="cancelled", cause="It was cut short.", remedy="")


async def gather(state: State, graph: working.Subgraph) -> State:
    ran = state["turn"]["attempts"]["due"]
    update = await read_back(state, graph, ran)
    record = applied(state, update)["turn"]["attempts"] | Attempts(due=[])
    if allowance := control().allowance:
        update = combined(update, {"loop": {"steps": allowance.requests}})
    halted = [a for a in (record["each"][n - 1] for n in ran) if a["status"] == "cancelled"]
    if control().cancelled or halted:
        causes = [attempt["cause"] for attempt in halted if attempt["cause"] != "Cancelled."]
        stop = Stop(status="cancelled", cause=next(iter(causes), "Cancelled."), remedy="")
        record |= Attempts(each=list(map(unasked, record["each"])), asking=0)
        return combined(update, {"turn": {"attempts": record}, "loop": {"stop": stop}})
    return combined(update, {"turn": {"attempts": _asking_next(record)}})


async def question(state: State) -> State:
    """Like `approval`, it only asks, because resuming runs a node again."""
    record = state["turn"]["attempts"]
    answer, number = Answer.read(interrupt(waiting(record))), record["asking"]
    each = record["each"].copy()
    each[number - 1] = unasked(each[number - 1]) | {"answer": asdict(answer)}
    answered = [n for n, attempt in enumerate(each, 1) if "answer" in attempt]
    others = [n for n, attempt in enumerate(each, 1) if "question" in attempt]
    if answer.decision == "stop":
        due = [number]
    elif answer.grant:
        # The new rule may settle what the others ask, so their calls pass the gate again.
        due = answered + others
    else:
        # With someone there to answer, all are asked first, so that they go on side by side.
        due = [] if others and control().can_approve else answered
    record = record | Attempts(each=each, due=due)
    update: State = {"turn": {"attempts": record | {"asking": 0} if due else _asking_next(record)}}
    return combined(update, granted(state, answer.grant))


async def read_back(state: State, graph: working.Subgraph, ran: list[int] | None = None) -> State:
    """Bring the record, and the thread's spending, up to date: with those that `ran`, or all."""
    record = state["turn"]["attempts"]
    each, spent = record["each"].copy(), record["spent_before"]
    snapshots = Snapshots(Path(record["origin"]), control().snapshot_key)
    for index, attempt in enumerate(each):
        stored = await working.stored(graph, attempt["key"])
        if not (child := cast(State, stored.values)):
            continue
        spent = spending.summed(spent, child.get("spent", {}))
        if not attempt["is_over"] and (ran is None or index + 1 in ran):
            standing = _standing(attempt, stored, index + 1)
            if record["machine"] and record["machine"] != this_machine():
                each[index] = standing | {"is_over": False}  # Its copy and snapshots are there.
                continue
            each[index] = await asyncio.to_thread(
                taken_in, standing, child, snapshots, control().snapshot_key
            )
    # Checkpoints that are gone, as in a copy for Studio, must not make the thread look cheaper.
    spent = max(spent, state.get("spent", {}), key=spending.known_cost)
    return {"turn": {"attempts": record | Attempts(each=each)}, "spent": spent}


def _standing(attempt: Attempt, stored: StateSnapshot, number: int) -> Attempt:
    child = cast(State, stored.values)
    turn, loop = child["turn"], child["loop"]
    stop = (loop["stop"] if turn["status"] != "running" else None) or _CUT_SHORT
    is_babbling = stop["status"] == "error" and loop["faults"] >= MAX_FAULTS
    words = history.last_words(child["messages"][turn["start"] :])
    attempt = unasked(attempt) | {
        "status": stop["status"],
        "is_over": stop["status"] in _FINAL or is_babbling,
        "cause": stop["cause"],
        "remedy": stop["remedy"],
        "text": clip_middle(words, _LONGEST_TEXT),
        "verified": turn["verified"],
        "review": turn["review"],
        "checks": [
            {"command": check["command"], "outcome": check["outcome"]}
            for check in turn["checks"]
            if check["outcome"] != "not_run"
        ],
    }
    if not stored.interrupts:
        return attempt
    asked: dict[str, Any] = stored.interrupts[0].value
    named = {
        "call_id": working.call_id(attempt["key"], asked["call_id"]),
        "reason": f"Attempt {number}: {asked['reason']}",
    }
    return attempt | {"status": "awaiting_approval", "cause": "", "question": asked | named}


def _asking_next(record: Attempts) -> Attempts:
    """The question of an earlier run comes first, since `--approve` is the answer to that one."""
    numbers = [n for n, attempt in enumerate(record["each"], 1) if "question" in attempt]
    is_still_asking = record["asking"] in numbers
    return record if is_still_asking else record | {"asking": next(iter(numbers), 0)}
