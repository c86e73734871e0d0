"""Asks the model for its next step."""

import asyncio

from langchain_core.messages import AIMessage

from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.acting.text_calls import written_call
from graphcoder.graph.acting.toolbox import schemas_for, tools_for
from graphcoder.graph.asking import Progress, ask
from graphcoder.graph.compact import tries
from graphcoder.graph.compact.claims import challenged
from graphcoder.graph.compact.opening import opening_reads
from graphcoder.graph.compact.profile import is_compact
from graphcoder.graph.compact.steps import menu_for
from graphcoder.graph.context import reminders
from graphcoder.graph.context.request import build_request
from graphcoder.graph.context.size import calibrated, request_chars
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.hooking import turn_hooks
from graphcoder.graph.state import Loop, State, applied, combined, stopped
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.models.reply import Reply, call_problems

MAX_OVERFLOWS = 5
_CUT_OFF = "Your reply was cut off by the length limit. Go on from where it stopped."
_AS_TEXT = "That call was only text, so nothing happened. Make it again as a real tool call."
_EMPTY = "Your reply was empty. Call a tool, or give your answer."


async def executor(state: State) -> State:
    inbox = control().inbox if state["loop"]["role"] == "executor" else []
    prompts = inbox.copy()
    inbox.clear()
    update = tries.before_step(state) if is_compact(state) else {}
    update = combined(update, await turn_hooks.admit_typed(applied(state, update), prompts))
    update = combined(update, await reminders.due(applied(state, update)))
    if is_compact(state) and (reads := await opening_reads(applied(state, update))):
        return combined(update, reads)
    answer = None
    if is_compact(state):
        answer = await asyncio.to_thread(tries.answer, applied(state, update))
    step = State(messages=[answer]) if answer else await _step(applied(state, update))
    update = combined(update, step)
    if not step.get("messages"):
        return update
    return combined(update, await turn_hooks.after_answer(applied(state, update)))


async def _step(state: State) -> State:
    role = state["loop"]["role"]
    request = build_request(state["messages"], state["view"])
    tools = schemas_for(state)
    chars = request_chars(request, tools)
    progress = Progress(aloud=role == "executor")
    menu = await asyncio.to_thread(menu_for, state) if is_compact(state) else None
    try:
        reply, counted = await ask(state, role, request, tools, progress, menu)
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
    if is_compact(state) and reply.message.tool_calls:
        from graphcoder.graph.compact.amending import amend

        await asyncio.to_thread(amend, state, reply.message)
    accepted = _accepted(reply, state["loop"])
    return combined(counted, {"loop": loop}, accepted, await _corrected(state, reply))


async def _corrected(state: State, reply: Reply) -> State:
    """A weak model may write a call where its answer belongs. It is told so once."""
    if reply.message.tool_calls or reply.cut_off:
        return {}
    answer = history.text_of(reply.message)
    if (name := written_call(answer, tools_for(state))) is None:
        is_judged = is_compact(state) and state["loop"]["role"] == "executor" and answer.strip()
        return await challenged(state, answer) if is_judged else {}
    emit(Notice(text=f"The model wrote a call to {name} as text, so it did not run."))
    if state["loop"]["faults"]:
        return await challenged(state, answer) if is_compact(state) else {}
    return {"messages": [history.note(_AS_TEXT)], "loop": {"faults": 1}}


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
