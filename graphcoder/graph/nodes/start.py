"""Sets a run up. Every run enters here, whether it begins a turn or carries one on."""

import asyncio

from langgraph.runtime import Runtime

from graphcoder.config.options import Options
from graphcoder.errors import UsageError
from graphcoder.events import Notice, Started
from graphcoder.graph import history
from graphcoder.graph.control import emit, thread_id
from graphcoder.graph.effects import recover
from graphcoder.graph.plans import needs_plan
from graphcoder.graph.setup import model_for, set_up, settings_of
from graphcoder.graph.size import FIRST_CHARS_PER_TOKEN, UNKNOWN_WINDOW
from graphcoder.graph.state import State, Turn, applied, combined, fresh_loop
from graphcoder.graph.system_prompt import fresh_prompt
from graphcoder.models.choice import check_model, context_window
from graphcoder.tools.base import ToolResult

_CONCLUDED = ("done", "checks_failed", "changes_requested")


async def start(state: State, runtime: Runtime[Options]) -> State:
    is_new_turn = _has_new_task(state)
    if not is_new_turn and not state.get("turn"):
        raise UsageError("There is no task.", "Say what to do.")
    setup, notices = await asyncio.to_thread(
        set_up, runtime.context or Options(), state.get("setup") or None
    )
    update = await _settle_calls(state, is_new_turn) if state.get("turn") else State()
    update = combined(update, {"task": "", "setup": setup})
    update = combined(update, await _counters(state, applied(state, update)))
    update = combined(update, await _prompt(applied(state, update), is_new_turn))
    if is_new_turn:
        if task := state.get("task", "").strip():
            update = combined(update, {"messages": [history.task_message(task)]})
        update = combined(update, {"turn": _new_turn(applied(state, update))})
    else:
        update = combined(update, {"turn": _resumed_turn(applied(state, update))})
    if state.get("turn") and setup["workspace"] != state["setup"]["workspace"]:
        # Snapshots belong to a folder, so those of the old one cannot be compared.
        effects = len(applied(state, update).get("effects", []))
        update = combined(update, {"turn": {"scope_effects": effects, "checks_from": effects}})

    for notice in notices:
        emit(Notice(text=notice))
    model = setup["settings"]["model"]
    emit(Started(thread_id=thread_id(), workspace=setup["workspace"], model=model))
    return update


def _has_new_task(state: State) -> bool:
    if state.get("task", "").strip():
        return True
    # A chat client adds the user's message to the history itself.
    messages = state.get("messages", [])
    is_fresh = len(messages) - 1 > state.get("turn", {}).get("start", -1)
    return is_fresh and history.is_from_user(messages[-1]) and not history.kind_of(messages[-1])


async def _settle_calls(state: State, is_new_turn: bool) -> State:
    """Answer the calls that ran before a crash, and those that a new task makes obsolete."""
    update: State = {}
    for call in history.unanswered(state["messages"]):
        if recovered := await recover(state, call):
            result, changes = recovered
        elif is_new_turn:
            result, changes = ToolResult("Not run: the user sent a new message.", ok=False), {}
        else:
            continue
        update = combined(update, changes, {"messages": [history.result_message(call, result)]})
    return update


async def _counters(before: State, state: State) -> State:
    settings = settings_of(state)
    for role in ("executor", *settings.roles):
        await check_model(model_for(role, settings))
    spec = model_for("executor", settings)
    is_same_model = bool(before.get("turn")) and model_for("executor", settings_of(before)) == spec
    learned = before["loop"] if is_same_model else {}
    window = settings.context_window or await context_window(spec)
    loop = fresh_loop(
        "executor",
        last_step=settings.max_iterations,
        window=window or learned.get("learned_window") or UNKNOWN_WINDOW,
        chars_per_token=learned.get("chars_per_token", FIRST_CHARS_PER_TOKEN),
    )
    loop["learned_window"] = learned.get("learned_window", 0)
    return {"loop": loop}


async def _prompt(state: State, is_new_turn: bool) -> State:
    """Rebuilding the system prompt empties the provider's cache, so mere news is appended."""
    fresh = await asyncio.to_thread(fresh_prompt, state)
    view = state.get("view", {})
    if fresh["sources"] != view.get("sources"):
        return {"view": fresh}
    if is_new_turn and fresh["news"] != view["news"]:
        return {"view": {"news": fresh["news"]}, "messages": [history.note(fresh["news"])]}
    return {}


def _new_turn(state: State) -> Turn:
    messages, earlier = state["messages"], state.get("turn", {})
    start = max(index for index, message in enumerate(messages) if history.is_from_user(message))
    effects = len(state.get("effects", []))
    planning = settings_of(state).planning
    task = history.text_of(messages[start])
    # What an interrupted turn changed was never checked, so it is this turn's to answer for.
    inherits = bool(earlier) and earlier["status"] not in _CONCLUDED
    return {
        "number": earlier.get("number", 0) + 1,
        "start": start,
        "status": "running",
        "needs_plan": planning == "on" or (planning == "auto" and needs_plan(task)),
        "plan": [],
        "subtask": 0,
        "subtask_start": start + 1,
        "scope_start": earlier["scope_start"] if inherits else start,
        "scope_effects": earlier["scope_effects"] if inherits else effects,
        "blind": inherits and earlier["blind"],
        "watch": "",
        "checks": [],
        "checks_from": effects,
        "checking": False,
        "rechecked": False,
        "verified": False,
        "review": "skipped",
        "rounds": 0,
    }


def _resumed_turn(state: State) -> Turn:
    turn = state["turn"]
    if turn["status"] == "done":
        return {}
    resumed: Turn = {"status": "running", "watch": "", "verified": False}
    if turn["status"] in _CONCLUDED:
        resumed["rounds"] = 0
    if not history.unanswered(state["messages"]):
        # The files may have changed since, so a pass of the checks begins again.
        resumed["checking"] = False
    return resumed
