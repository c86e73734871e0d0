"""The hooks around a turn: its session, its prompt, its answer and a compaction."""

from dataclasses import dataclass, field
from pathlib import Path

from langchain_core.messages import AnyMessage

from graphcoder.config.settings import HookEvent
from graphcoder.errors import UsageError
from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.acting import effects
from graphcoder.graph.checking.changes import effects_in_scope
from graphcoder.graph.control import Cancelled, control, emit
from graphcoder.graph.hooking import hooks
from graphcoder.graph.hooking.call_hooks import stopping
from graphcoder.graph.planning.plans import has_more
from graphcoder.graph.state import State, combined
from graphcoder.policy.hooks import HookResult

MOST_STOP_BLOCKS = 8
_STOP_EVENTS: dict[str, HookEvent] = {"executor": "Stop", "subagent": "SubagentStop"}

_greeted: set[Path] = set()
"""The threads whose session has started in this process."""


@dataclass(frozen=True)
class Framing:
    """The notes that hooks put around a prompt."""

    before: list[AnyMessage] = field(default_factory=list)
    after: list[AnyMessage] = field(default_factory=list)


async def admit_turn(state: State, prompt: str) -> Framing:
    """Raises UsageError if a hook blocks the prompt, and Cancelled."""
    if not hooks.listens(state, "SessionStart"):
        return await _admit(state, prompt)
    folder, context = control().folder, ""
    if not state.get("turn"):
        context = await session_context(state, "startup")
    elif folder not in _greeted:
        context = await session_context(state, "resume")
    framing = await _admit(state, prompt)
    _greeted.add(folder)
    return Framing([*_notes(context), *framing.before], framing.after)


async def admit_typed(state: State, prompts: list[str]) -> State:
    """The messages for what the user typed while the turn ran."""
    messages: list[AnyMessage] = []
    for prompt in prompts:
        try:
            framing = await _admit(state, prompt)
        except UsageError as error:
            emit(Notice(text=error.cause))
        except Cancelled:
            emit(Notice(text="Your message was dropped, because its hook was cancelled."))
        else:
            messages += [*framing.before, history.task_message(prompt), *framing.after]
    return {"messages": messages} if messages else {}


async def session_context(state: State, source: str) -> str:
    heard = await hooks.hear(state, hooks.Occasion("SessionStart", source, {"source": source}))
    return heard.context


async def after_answer(state: State) -> State:
    """A hook that blocks sends the agent back to work, before any check runs."""
    loop, turn = state["loop"], state["turn"]
    event, agent = _STOP_EVENTS.get(loop["role"]), loop.get("agent")
    is_last = history.ends_with_answer(state["messages"]) and not has_more(turn)
    if not (event and is_last and hooks.listens(state, event, agent)):
        return {}
    blocks = turn.get("stop_blocks", 0)
    words = history.last_words(state["messages"])
    fields = {"stop_hook_active": blocks > 0, "last_assistant_message": words}
    hearing = _unless_cancelled(state, hooks.Occasion(event, agent, fields))
    # After a mere question, what a hook writes (a log, say) must not set off checks and a review.
    if state.get("effects") if agent else effects_in_scope(state):
        heard, changes = await effects.watching(state, hearing)
    else:
        heard, changes = await hearing, State()
    return combined(changes, _after_stop(heard, event, blocks))


async def compaction_refusal(state: State, trigger: str, instructions: str = "") -> str:
    """Why a hook does not let the conversation be summarised, if so. Raises Cancelled."""
    fields = {"trigger": trigger, "custom_instructions": instructions}
    heard = await hooks.hear(state, hooks.Occasion("PreCompact", trigger, fields))
    why = heard.stop or (heard.reason if heard.blocks else "")
    return why and f"A hook blocked the compaction: {why}"


async def _admit(state: State, prompt: str) -> Framing:
    heard = await hooks.hear(state, hooks.Occasion("UserPromptSubmit", None, {"prompt": prompt}))
    if heard.stop or heard.blocks:
        cause = f"A hook blocked the prompt: {heard.stop or heard.reason}"
        raise UsageError(cause, "Nothing was sent. Reword it, or change the hook.")
    return Framing(_notes(heard.context_before), _notes(heard.context))


async def _unless_cancelled(state: State, occasion: hooks.Occasion) -> HookResult | None:
    try:
        return await hooks.hear(state, occasion)
    except Cancelled:
        return None


def _after_stop(heard: HookResult | None, event: HookEvent, blocks: int) -> State:
    if heard is None:
        # With a note last, a resume cannot take the answer as final without the hook's word.
        return {"messages": [history.note(f"The user interrupted the {event} hook.")]}
    if heard.stop:
        return stopping(heard.stop)
    if heard.blocks and blocks < MOST_STOP_BLOCKS:
        note = history.note(f"A hook does not let you finish yet: {heard.reason}")
        emit(Notice(text=f"A {event} hook sent the agent back: {heard.reason}"))
        return {"messages": [note], "turn": {"stop_blocks": blocks + 1}}
    if heard.blocks:
        emit(Notice(text=f"A {event} hook blocked {blocks} times in a row, and is overruled."))
    return {"turn": {"stop_blocks": 0}} if blocks else {}


def _notes(context: str) -> list[AnyMessage]:
    return [history.note(f"A hook says: {context}")] if context else []
