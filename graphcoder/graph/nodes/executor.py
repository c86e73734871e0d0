"""Asks the model for its next step."""

import asyncio

from langchain_core.messages import AIMessage

from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.acting import cycles
from graphcoder.graph.acting.text_calls import written_call
from graphcoder.graph.acting.toolbox import schemas_for, tools_for
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.asking import Progress, ask
from graphcoder.graph.checking.changes import effects_in_scope, snapshots_of
from graphcoder.graph.context import reminders
from graphcoder.graph.context.request import build_request
from graphcoder.graph.context.size import calibrated, chars_for, request_chars
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.hooking import turn_hooks
from graphcoder.graph.profile import NextStep, Trace
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import Loop, State, applied, combined, stopped
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.models.reply import Reply, call_problems

MAX_OVERFLOWS = 5
_CUT_OFF = "Your reply was cut off by the length limit. Go on from where it stopped."
_AS_TEXT = "That call was only text, so nothing happened. Make it again as a real tool call."
_REMEDY = "Resume with a hint, or choose a stronger model with --model."
_EMPTY = "Your reply was empty. Call a tool, or give your answer."


async def executor(state: State) -> State:
    inbox = control().inbox if state["loop"]["role"] == "executor" else []
    prompts = inbox.copy()
    inbox.clear()
    update = await turn_hooks.admit_typed(state, prompts)
    update = combined(update, await reminders.due(applied(state, update)))
    trace = _trace(applied(state, update))
    next_step = await asyncio.to_thread(profile_of(state).before_request, trace)
    if next_step.reply:
        return combined(update, {"messages": [next_step.reply]})
    step = await _step(applied(state, update), trace, next_step)
    update = combined(update, step)
    if not step.get("messages"):
        return update
    return combined(update, await turn_hooks.after_answer(applied(state, update)))


def _trace(state: State) -> Trace:
    return Trace(
        role=state["loop"]["role"],
        messages=state["messages"],
        turn=state["turn"],
        tools=tools_for(state).keys(),
        policy=policy_of(state),
        window_chars=chars_for(state, 1),
        is_repeating=cycles.repeats(state["loop"]["trail"]) >= cycles.WARN_AT,
        snapshots=snapshots_of(state),
        effects=effects_in_scope(state) if "scope_effects" in state["turn"] else [],
    )


async def _step(state: State, trace: Trace, step: NextStep) -> State:
    role = state["loop"]["role"]
    request = build_request(state["messages"], state["view"])
    tools = schemas_for(state)
    chars = request_chars(request, tools)
    progress = Progress(aloud=role == "executor")
    try:
        reply, counted = await ask(
            state, role, request, tools, progress, step.menu, step.temperature
        )
    except Cancelled:
        return _partial(progress.said)
    except ContextOverflowError as error:
        return {"loop": _after_overflow(state["loop"], chars, error.window)}
    except ModelError as error:
        return {"loop": stopped("error", error.cause, error.remedy)}

    tokens = reply.usage.input_tokens + reply.usage.output_tokens
    peak = max(tokens, state["loop"].get("peak_tokens", 0))
    loop: Loop = {"overflows": 0, "last_tokens": tokens, "peak_tokens": peak}
    if reply.usage.input_tokens:
        loop["chars_per_token"] = calibrated(chars, reply.usage.input_tokens)
    if reply.message.tool_calls:
        await asyncio.to_thread(profile_of(state).repair, trace, reply.message)
    accepted = _accepted(reply, state["loop"])
    return combined(counted, {"loop": loop}, accepted, await _corrected(state, trace, reply))


async def _corrected(state: State, trace: Trace, reply: Reply) -> State:
    """A weak model may write a call where its answer belongs. It is told so once."""
    if reply.message.tool_calls or reply.cut_off:
        return {}
    answer = history.text_of(reply.message)
    if (name := written_call(answer, tools_for(state))) is None:
        return await _challenged(state, trace, answer)
    emit(Notice(text=f"The model wrote a call to {name} as text, so it did not run."))
    if state["loop"]["faults"]:
        return await _challenged(state, trace, answer)
    return {"messages": [history.note(_AS_TEXT)], "loop": {"faults": 1}}


async def _challenged(state: State, trace: Trace, answer: str) -> State:
    if trace.role != "executor" or not answer.strip():
        return {}
    if not (objection := await asyncio.to_thread(profile_of(state).challenge, trace, answer)):
        return {}
    corrected, note = state["turn"].get("corrected", []), history.note(objection.correction)
    if objection.kind in corrected:
        # The note keeps the turn open, so that a resume asks the model again.
        return {"messages": [note], "loop": stopped("error", objection.cause, _REMEDY)}
    emit(Notice(text=f"{objection.cause} The model is told so."))
    return {"messages": [note], "turn": {"corrected": [*corrected, objection.kind]}}


def _accepted(reply: Reply, loop: Loop) -> State:
    message, faults = reply.message, loop["faults"]
    message.id = history.new_id()
    if message.tool_calls:
        is_useless = len(call_problems(message)) == len(message.tool_calls)
        return {"messages": [message], "loop": {"faults": faults + 1 if is_useless else 0}}
    if not history.text_of(message).strip():
        return {"messages": [history.note(_EMPTY)], "loop": {"faults": faults + 1}}
    # A reviewer is asked for its verdict instead of more of the same.
    if reply.cut_off and loop["role"] != "reviewer":
        history.mark(message, "cut_off")
        return {"messages": [message, history.note(_CUT_OFF)], "loop": {"faults": faults + 1}}
    return {"messages": [message], "loop": {"faults": 0, "trail": []}}


def _partial(text: str) -> State:
    if not text.strip():
        return {}
    message = AIMessage(text, id=history.new_id())
    history.mark(message, "interrupted")
    return {"messages": [message, history.note("The user interrupted that reply.")]}


def _after_overflow(loop: Loop, chars: int, stated: int | None) -> Loop:
    """Correct the window or the estimate, so that this request counts as too long."""
    if loop["overflows"] >= MAX_OVERFLOWS:
        return stopped(
            "context_full",
            f"The provider still finds the request too long after {MAX_OVERFLOWS} compactions.",
            "Give the model's real window with --context-window, or choose another model.",
        )
    emit(Notice(text="The provider found the request too long, so it is being shortened."))
    tokens = max(int(chars / loop["chars_per_token"]), 1)
    window = min(loop["window"], stated or tokens)
    return {
        "overflows": loop["overflows"] + 1,
        "window": window,
        "learned_window": window,
        "chars_per_token": min(loop["chars_per_token"], chars / window),
    }
