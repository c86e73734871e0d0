"""Keeps the request within the window: folds finished subtasks, masks, then summarises."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from langchain_core.messages import AnyMessage

from graphcoder.events import Compacted, Notice
from graphcoder.graph import history
from graphcoder.graph.asking import ask_once
from graphcoder.graph.context import compaction
from graphcoder.graph.context.condense import extractive_summary, transcript
from graphcoder.graph.context.size import chars_for, request_tokens, room
from graphcoder.graph.context.system_prompt import fresh_prompt
from graphcoder.graph.control import Cancelled, emit
from graphcoder.graph.hooking import turn_hooks
from graphcoder.graph.planning import plans, todos
from graphcoder.graph.spending import over_budget
from graphcoder.graph.starting.demands import demanded
from graphcoder.graph.state import State, Subtask, View, applied, combined, stopped
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip, clip_middle

SUBTASK_SUMMARY_CHARS = 500
_SUBTASK_TRANSCRIPT_CHARS = 12_000
_LONGEST_SUMMARY = 8000
_TRANSCRIPT_SHARE = 0.6


async def summarizer(state: State) -> State:
    try:
        if demanded(state) == "compact":
            return await _compact_on_demand(state)
        if history.ends_with_answer(state["messages"]) and plans.has_more(state["turn"]):
            return await _close_subtask(state)
        return await _compact(state)
    except Cancelled:
        return {}


async def _close_subtask(state: State) -> State:
    turn, messages = state["turn"], state["messages"]
    number, start = turn["subtask"], turn["subtask_start"]
    goal = f"The subtask: {turn['plan'][number]['goal']}"
    trace = messages[start:]
    summary, counted = await _summary(
        state, goal, trace, SUBTASK_SUMMARY_CHARS, _SUBTASK_TRANSCRIPT_CHARS
    )
    text = f"Subtask {number + 1} is finished. {summary}"
    plan = list(turn["plan"])
    plan[number] = plan[number] | Subtask(
        trace={"start": start, "end": len(messages), "text": text}
    )
    advanced: State = {
        "turn": {"plan": plan, "subtask": number + 1, "subtask_start": len(messages) + 1},
        "messages": [history.note(plans.assignment(plan, number + 1))],
    }
    return combined(counted, advanced, todos.updated(state, todos.of_plan(plan, number + 1)))


async def _compact(state: State) -> State:
    before = request_tokens(state)

    def reported(update: State, method: Literal["folded", "masked", "summarised"]) -> State:
        after = request_tokens(applied(state, update))
        emit(Compacted(method=method, tokens_before=before, tokens_after=after))
        return update

    view: View = {"folds": state["view"].get("folds", []) + compaction.unfolded(state)}
    if compaction.tokens_with(state, view) <= room(state):
        return reported({"view": view}, "folded")

    if state["loop"]["role"] == "executor":
        view |= await asyncio.to_thread(fresh_prompt, state)
    if compaction.floor(applied(state, {"view": view})) > room(state):
        return _too_full(state)
    tail = compaction.tail_start(state)
    view["masked"] = max(tail, state["view"].get("masked", 0))
    if compaction.is_enough(state, view):
        return reported({"view": view}, "masked")

    if refusal := await turn_hooks.compaction_refusal(state, "auto"):
        return {"loop": stopped("context_full", refusal, "Change the hook, or start a new thread.")}
    update = await _cut(state, {"view": view}, tail)
    if request_tokens(applied(state, update)) > room(state):
        update = await _last_resort(state, update)
    if request_tokens(applied(state, update)) > room(state):
        return combined(update, _too_full(state))
    return reported(update, "summarised")


async def _last_resort(state: State, update: State) -> State:
    if squeezed := compaction.squeezed(applied(state, update)):
        return combined(update, {"view": squeezed})
    if history.is_from_user(state["messages"][-1]):
        return update
    return await _cut(state, update, len(state["messages"]), by_model=False)


async def _compact_on_demand(state: State) -> State:
    """Everything goes into the summary, but for calls that are still open."""
    messages, demand = state["messages"], state["demand"]
    wish = demand["text"] if demand else ""
    if refusal := await turn_hooks.compaction_refusal(state, "manual", wish):
        emit(Notice(text=refusal))
        return {}
    _, results = history.last_exchange(messages)
    cut = len(messages) - (len(results) + 1 if history.unanswered(messages) else 0)
    update = await _cut(state, {"view": await asyncio.to_thread(fresh_prompt, state)}, cut)
    before, after = request_tokens(state), request_tokens(applied(state, update))
    emit(Compacted(method="summarised", tokens_before=before, tokens_after=after))
    return update


async def _cut(state: State, update: State, cut: int, *, by_model: bool = True) -> State:
    """Add to `update` a summary in place of the messages before `cut`."""
    state = applied(state, update)
    view = state["view"]
    if cut <= view.get("cut", 0):
        return update
    old = compaction.visible(state["messages"], view, cut)
    earlier = view.get("summary", "")
    limit = min(compaction.free_chars(state, compaction.SUMMARY), _LONGEST_SUMMARY)
    summary, counted = extractive_summary(earlier, old, limit), State()
    # The user's own messages stay in the recap, so they alone are not worth a request.
    if by_model and not over_budget(state) and not all(map(history.is_from_user, old)):
        longest = chars_for(state, _TRANSCRIPT_SHARE)
        summary, counted = await _summary(state, earlier, old, limit, longest)
    folds = [fold for fold in view.get("folds", []) if fold["end"] > cut]
    recap = compaction.recap(state, cut, summary)
    is_main = by_model and state["loop"]["role"] == "executor"
    if is_main and (context := await turn_hooks.session_context(state, "compact")):
        recap += f"\n\nA hook says: {clip_middle(context, limit)}"
    shorter: View = {"cut": cut, "summary": summary, "recap": recap, "folds": folds}
    return combined(update, counted, {"view": shorter})


async def _summary(
    state: State, earlier: str, messages: Sequence[AnyMessage], limit: int, longest: int
) -> tuple[str, State]:
    """The model's summary, or an extractive one if the model fails."""
    counted: State = {}
    problem = "its reply was empty"
    longest = min(longest, chars_for(state, _TRANSCRIPT_SHARE))
    for size in (longest, longest // 3, longest // 9):
        text = f"{clip_middle(earlier, size // 2)}\n\nTranscript:\n{transcript(messages, size)}"
        system = prompt("summarizer", limit=limit)
        if (demand := state.get("demand")) and demand["text"]:
            system += f"\n\nThe user asks you to keep this above all: {demand['text']}"
        try:
            summary, counted = await ask_once(state, "summarizer", system, text.strip())
        except ModelError as error:
            problem = error.cause.rstrip(".")
            if isinstance(error, ContextOverflowError):
                continue
        else:
            if summary:
                return clip(summary, limit * 6 // 5), counted
        break
    emit(Notice(text=f"The summarizer failed ({problem}), so an extract is kept instead."))
    return extractive_summary(earlier, messages, limit), counted


def _too_full(state: State) -> State:
    window = state["loop"]["window"]
    return {
        "loop": stopped(
            "context_full",
            f"The instructions, tools and latest message do not fit a {window:,}-token window.",
            "Shorten the message or AGENTS.md, or choose a model with a larger window.",
        )
    }
