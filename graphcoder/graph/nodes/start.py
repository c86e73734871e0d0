"""Sets a run up. Every run enters here, whether it begins a turn or carries one on."""

import asyncio

from langgraph.runtime import Runtime

from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.events import Notice, Started
from graphcoder.graph import history, spending
from graphcoder.graph.acting import mcp
from graphcoder.graph.acting.answers import waiting_call
from graphcoder.graph.active_profile import PROFILES, profile_of
from graphcoder.graph.attempts import wanted
from graphcoder.graph.context import hits
from graphcoder.graph.context.size import FIRST_CHARS_PER_TOKEN, UNKNOWN_WINDOW
from graphcoder.graph.context.system_prompt import fresh_prompt
from graphcoder.graph.control import control, emit, thread_id
from graphcoder.graph.hooking import turn_hooks
from graphcoder.graph.starting import arriving, demands, memory, turns
from graphcoder.graph.starting.settling import settle_all
from graphcoder.graph.starting.setup import set_up, settings_of, workspace_of
from graphcoder.graph.starting.slash_commands import expanded
from graphcoder.graph.state import State, Turn, View, applied, combined, fresh_loop
from graphcoder.models.catalog import check_model, model_info, model_infos
from graphcoder.models.routes import model_for, models_of
from graphcoder.models.spec import ModelInfo


async def start(state: State, runtime: Runtime[Options]) -> State:
    is_new_turn = _has_new_task(state)
    if not is_new_turn and not state.get("turn"):
        raise UsageError("There is no task.", "Say what to do.")
    setup, notices = await asyncio.to_thread(
        set_up, runtime.context or Options(), state.get("setup") or None
    )
    setup = await asyncio.to_thread(arriving.stamped, setup, state.get("setup"), control().shared)
    if origin := arriving.last_machine(state.get("setup")):
        notices += await asyncio.to_thread(
            arriving.notices, state, setup["workspace"], control().folder
        )
    setup["attended"] = control().ask_user is not None
    offers, problems = await mcp.connect(applied(state, {"setup": setup}))
    setup, notices = applied({"setup": setup}, offers)["setup"], notices + problems
    framing = await _admitted(applied(state, {"setup": setup})) if is_new_turn else None
    update = await settle_all(state, _why_obsolete(applied(state, {"setup": setup}), is_new_turn))
    update = combined(update, {"task": "", "setup": setup})
    notices += await _check_models(settings_of(applied(state, update)))
    update = combined(update, await _counters(state, applied(state, update)))
    if not is_new_turn and waiting_call(state):
        # A pause for approval is no fresh start for a model that is going in circles.
        update = combined(update, {"loop": {"trail": state["loop"]["trail"]}})
    settled = applied(state, update)
    update = combined(update, await _prompt(settled, is_new_turn))
    update = combined(update, arriving.briefing(state, settled, is_new_turn))
    if framing:
        update = combined(update, {"messages": framing.before})
        if task := (state.get("task") or "").strip():
            task = await asyncio.to_thread(expanded, workspace_of(settled), task)
            update = combined(update, {"messages": [history.task_message(task)]})
        update = combined(update, turns.begin(settled, applied(state, update)))
        update = combined(update, await hits.attach(applied(state, update)))
        update = combined(update, {"messages": framing.after})
        update = combined(update, wanted.for_new_turn(applied(state, update)))
    elif demands.demanded(state):
        update = combined(update, demands.prepare(settled))
    else:
        update = combined(update, await asyncio.to_thread(turns.resume, settled))
        update = combined(update, wanted.for_resumed_turn(settled, runtime.context or Options()))
    if state.get("turn") and (origin or setup["workspace"] != state["setup"]["workspace"]):
        update = combined(update, {"turn": _moved(applied(state, update), origin)})

    for notice in notices:
        emit(Notice(text=notice))
    model = setup["settings"]["model"]
    emit(
        Started(
            thread_id=thread_id(),
            workspace=setup["workspace"],
            model=model,
            context_window=update["loop"]["window"],
            verbose=setup["settings"].get("verbose", "auto"),
        )
    )
    return update


def _moved(state: State, origin: str) -> Turn:
    """Snapshots belong to a folder on one machine, so those of the old one cannot be compared."""
    effects = len(state.get("effects", []))
    moved: Turn = {"scope_effects": effects, "checks_from": effects, "carried": {}}
    if origin:
        moved["watch"] = ""
    if effects > state["turn"]["scope_effects"]:
        moved["owes_checks"] = True
        moved |= {"blind": f"Part of this work was done on {origin}."} if origin else {}
    return moved


async def _admitted(state: State) -> turn_hooks.Framing:
    prompt = (state.get("task") or "").strip() or history.text_of(state["messages"][-1])
    return await turn_hooks.admit_turn(state, prompt)


def _has_new_task(state: State) -> bool:
    if (state.get("task") or "").strip():
        return True
    # A chat client adds the user's message to the history itself.
    messages = state.get("messages", [])
    is_fresh = len(messages) - 1 > state.get("turn", {}).get("start", -1)
    return is_fresh and history.is_from_user(messages[-1]) and not history.kind_of(messages[-1])


def _why_obsolete(state: State, is_new_turn: bool) -> str | None:
    """Why the calls that are still open should not run."""
    if is_new_turn:
        return "Not run: the user sent a new message."
    if not history.ends_with_check(state["messages"]):
        return None
    if turns.has_other_checks(state):
        return "Not run: the user named other checks."
    if state["turn"]["checking"] and state["turn"]["checks"] and not waiting_call(state):
        return "Not run: the files may have changed since the other checks, so all begin again."
    return None


async def _check_models(settings: Settings) -> list[str]:
    """Returns what the user should be told."""
    specs = models_of(settings)
    for spec in specs:
        await check_model(spec)
    infos = await model_infos(specs)
    unpriced = [spec.name for spec, info in infos.items() if not info.is_priced]
    if settings.max_cost and unpriced:
        return [spending.unenforceable(settings.max_cost, unpriced)]
    return []


async def _counters(before: State, state: State) -> State:
    settings = settings_of(state)
    spec = model_for("executor", settings)
    has_run = memory.has_run(before.get("setup"))
    is_same_model = has_run and model_for("executor", settings_of(before)) == spec
    learned = before["loop"] if is_same_model else {}
    info = await model_info(spec) or ModelInfo(spec.name)
    window = settings.context_window or info.window
    loop = fresh_loop(
        "executor",
        last_step=settings.max_iterations,
        window=window or learned.get("learned_window") or UNKNOWN_WINDOW,
        chars_per_token=learned.get("chars_per_token", FIRST_CHARS_PER_TOKEN),
    )
    loop["learned_window"] = learned.get("learned_window", 0)
    compact = PROFILES["compact"].suits(settings, spec, loop["window"])
    traits = View(text_only=info.images is False, compact=compact)
    if all(state.get("view", {}).get(key, False) == value for key, value in traits.items()):
        return {"loop": loop}
    if not profile_of({"view": traits}).offers_mcp and state["setup"].get("mcp"):
        emit(Notice(text="The compact profile offers no MCP tools. --profile full does."))
    return {"loop": loop, "view": traits}


async def _prompt(state: State, is_new_turn: bool) -> State:
    """Rebuilding the system prompt empties the provider's cache, so mere news is appended."""
    fresh = await asyncio.to_thread(fresh_prompt, state)
    view = state.get("view", {})
    if fresh["sources"] != view.get("sources"):
        return {"view": fresh}
    if is_new_turn and fresh["news"] != view["news"]:
        return {"view": {"news": fresh["news"]}, "messages": [history.note(fresh["news"])]}
    return {}
