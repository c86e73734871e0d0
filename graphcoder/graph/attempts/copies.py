"""Sets the attempts up: each that is not over gets a copy and a checkpoint, unless it has them."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from graphcoder.config.settings import Settings
from graphcoder.errors import ActionError
from graphcoder.events import Notice
from graphcoder.graph import history, spending
from graphcoder.graph.attempts import places, working
from graphcoder.graph.attempts.gathering import read_back
from graphcoder.graph.attempts.record import Attempts, fresh, is_open, unasked
from graphcoder.graph.checking.changes import effects_in_scope
from graphcoder.graph.checking.usual_check import usual_check
from graphcoder.graph.control import Allowance, Cancelled, control, emit
from graphcoder.graph.limits import reached
from graphcoder.graph.starting.setup import settings_of
from graphcoder.graph.state import State, Turn, applied, combined, stopped
from graphcoder.text import count
from graphcoder.workspace.copies.copy import Budget, can_mount, in_thread
from graphcoder.workspace.copies.working import Layout, WorkingCopy, measure

T = TypeVar("T")

# At a low temperature, attempts that are told the same would do the same.
_ANGLES = (
    "",
    "Make the smallest change that does the whole task.",
    "First find the root cause, or reproduce the need with a test.",
    "Read the surrounding code and its callers first, and mind the edge cases.",
    "Think of two ways to do it, and take the less obvious one if it is sound.",
    "Look for a similar case in the project, and follow it.",
    "Work out from the tests and docs what is expected before you change anything.",
    "Work in small steps, and try each one out.",
)
_BRIEF = (
    "This is attempt {number} of {count} at the task. Work as usual. During this task only, "
    "installed packages cannot be changed, and git commits are not kept; changes to files are."
)


async def copies(state: State, graph: working.Subgraph) -> State:
    record = state["turn"]["attempts"]
    here = (state["setup"]["workspace"], state["setup"].get("machine", ""))
    goes_on = is_open(record) and (record["origin"], record["machine"]) == here
    # After a crash, they may have spent more than the thread knows of.
    update = await read_back(state, graph) if is_open(record) else State()
    state = applied(state, update)
    most = _most_requests(state)
    control().allowance = Allowance(most, 0, spending.known_cost(state.get("spent", {})))
    update = combined(
        update, {"loop": {"last_step": most}, "turn": {"checks": [], "review": "skipped"}}
    )
    try:
        record = await _ready(state, graph, state["turn"]["attempts"] if goes_on else None)
    except Cancelled:
        failure = stopped("cancelled", "Cancelled.")
    except (ActionError, OSError) as error:
        cause = f"The workspace cannot be copied for attempts: {history.clean(str(error))}"
        update = combined(
            update, {"turn": {"attempts": state["turn"]["attempts"] | {"closed": True}}}
        )
        goes_on = False
        failure = stopped("error", f"{cause.rstrip('.')}.", "Resume with --attempts 1.")
    else:
        return combined(update, {"turn": {"attempts": record}})
    kept = [attempt["key"] for attempt in record["each"]] if goes_on else []
    await asyncio.to_thread(places.remove_copies, control().folder, kept)
    return combined(update, {"loop": failure})


def _most_requests(state: State) -> int:
    """A cap that the user set is for all the attempts together. The default is for each."""
    usual: int = Settings.model_fields["max_iterations"].default
    named: int | None = state["setup"]["settings"].get("max_iterations")
    return named or usual * state["turn"]["attempts"]["count"]


async def _ready(state: State, graph: working.Subgraph, record: Attempts | None) -> Attempts:
    """Raises Cancelled, ActionError and OSError."""
    if record is None:
        if reached(state):
            return state["turn"]["attempts"] | Attempts(closed=True, due=[], winner=0)
        record = await _new_record(state)
    each = [unasked(attempt) for attempt in record["each"]]
    if record["winner"] and (await working.stored(graph, each[record["winner"] - 1]["key"])).values:
        return record | Attempts(each=each, due=[])
    missing = []
    for index, attempt in enumerate(each):
        child = cast(State, (await working.stored(graph, attempt["key"])).values)
        if not (child and (attempt["is_over"] or await asyncio.to_thread(_has_copy, child))):
            if child:
                emit(Notice(text=f"The copy of attempt {index + 1} is gone, so it begins again."))
                lost = child.get("spent", {})
                record = record | {"spent_before": spending.summed(record["spent_before"], lost)}
            each[index] = fresh(history.new_id()[:12])
            missing.append(index + 1)
    record = record | Attempts(each=each, winner=0)
    await asyncio.to_thread(places.remove_copies, control().folder, [one["key"] for one in each])
    if missing:
        await _make(state, graph, record, missing)
    due = [number for number, attempt in enumerate(each, 1) if not attempt["is_over"]]
    return record | Attempts(due=due)


async def _new_record(state: State) -> Attempts:
    settings, number = settings_of(state), state["turn"]["attempts"]["count"]
    if control().choose_check and settings.review and not settings.checks and number > 1:
        await usual_check(state)  # Asked once, here, and remembered for them all.
    return Attempts(
        count=number,
        each=[fresh("") for _ in range(number)],
        origin=state["setup"]["workspace"],
        machine=state["setup"].get("machine", ""),
        spent_before=state.get("spent", {}),
        asking=0,
        winner=0,
    )


def _has_copy(child: State) -> bool:
    """At the path that the attempt knows, which a moved home folder no longer has."""
    return Path(child["setup"]["workspace"]).is_dir()


async def _make(
    state: State, graph: working.Subgraph, record: Attempts, numbers: list[int]
) -> None:
    root = Path(record["origin"])
    mounted = await asyncio.to_thread(can_mount, root)
    await _bounded(partial(measure, root, mounted=mounted))
    emit(Notice(text=f"Copying the workspace for {count(len(numbers), 'attempt')}."))
    for number in numbers:
        key = record["each"][number - 1]["key"]
        layout = await _bounded(partial(places.make_copy, root, control(), key, mounted=mounted))
        await working.begin(graph, key, _first_state(state, layout, number, record["count"]))


async def _bounded(work: Callable[[Budget], T]) -> T:
    """In a thread, which has ended by the time that this raises Cancelled."""
    budget = Budget()
    with control().cancellable():
        return await in_thread(partial(work, budget), budget.abandoned.set)


def _first_state(state: State, layout: Layout, number: int, total: int) -> State:
    folder = str(WorkingCopy.at(layout).folder)
    turn = state["turn"] | Turn(scope_effects=0, checks_from=0, blind="", watch="", checks=[])
    # What an earlier turn left unchecked is in the copy too.
    turn["owes_checks"] = state["turn"]["owes_checks"] or bool(effects_in_scope(state))
    del turn["attempts"]
    messages = places.relocated(state["messages"], layout["origin"], folder)
    if total > 1:
        brief = f"{_BRIEF.format(number=number, count=total)} {_ANGLES[number - 1]}"
        messages.append(history.note(brief.strip()))
    return {
        "messages": messages,
        "setup": state["setup"] | {"workspace": folder, "copy": layout},
        "view": state["view"],
        "turn": turn,
        "loop": state["loop"],
        "spent": {},
    }
