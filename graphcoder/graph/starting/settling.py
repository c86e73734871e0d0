"""Closes what an earlier run left open, in subagents and attempts too."""

from graphcoder.graph import history, subagents
from graphcoder.graph.acting.calls import counted, name_of
from graphcoder.graph.acting.effects import settle
from graphcoder.graph.attempts.applying import abandon
from graphcoder.graph.state import State, applied, combined


async def settle_all(state: State, otherwise: str | None) -> State:
    """With `otherwise`, every open call is answered. Without it, a subagent can still go on."""
    update = await abandon(state) if otherwise else State()
    for call in history.unanswered(state.get("messages", [])) if otherwise else ():
        if name_of(state, call) == "Task":
            now = applied(state, update)
            update = combined(update, counted(now, await subagents.abandon(now, call)))
    return combined(update, await settle(applied(state, update), otherwise))
