"""Keeps the request within the window: folds finished subtasks, masks, then summarises."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from langchain_core.messages import AnyMessage

from graphcoder.events import Compacted
from graphcoder.graph import history, plans
from graphcoder.graph.context.compaction import SUMMARY, Context
from graphcoder.graph.context.plain_text import extractive_summary, transcript
from graphcoder.graph.context.system_prompt import executor_prompt
from graphcoder.graph.control import Cancelled
from graphcoder.graph.hooks.turn_hooks import TurnHooks
from graphcoder.graph.model_call import ask_model
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.run import Run
from graphcoder.graph.spending import known_cost, over_budget
from graphcoder.graph.state import Fold, Subtask, View
from graphcoder.models.errors import ContextOverflowError, ModelError
from graphcoder.prompts import prompt
from graphcoder.text import clip, clip_middle

SUBTASK_SUMMARY_CHARS = 500
_SUBTASK_TRANSCRIPT_CHARS = 12_000
_LONGEST_SUMMARY = 8000
_TRANSCRIPT_SHARE = 0.6

Method = Literal["folded", "masked", "summarised"]


async def summarizer(state: NodeState, run: Run) -> None:
    state.write(loop={"summary_due": False})
    try:
        if history.ends_with_answer(state.messages) and not state.demand:
            await _close_subtask(state, run)
            return
        context = Context(state.messages, state.view, state.turn, run.window, run.schemas)
        compact = _compact_on_demand if state.demand else _compact
        if compacted := await compact(state, run, context):
            method, view = compacted
            state.write(view=view)
            before, after = context.tokens(), context.through(view).tokens()
            run.emit(Compacted(method=method, tokens_before=before, tokens_after=after))
    except Cancelled:
        return


async def _close_subtask(state: NodeState, run: Run) -> None:
    plan, number = list(state.turn["plan"]), state.turn["subtask"]
    start, end = state.turn["subtask_start"], len(state.messages)
    goal, steps = f"The subtask: {plan[number]['goal']}", state.messages[start:]
    summary = await _summarise(
        state, run, goal, steps, SUBTASK_SUMMARY_CHARS, _SUBTASK_TRANSCRIPT_CHARS
    )
    trace = Fold(start=start, end=end, text=f"Subtask {number + 1} is finished. {summary}")
    plan[number] = plan[number] | Subtask(trace=trace)
    state.write(
        messages=[history.note(plans.assignment(plan, number + 1))],
        turn={"plan": plan, "subtask": number + 1, "subtask_start": end + 1},
        view=plans.show_todos(plans.todos_of(plan, number + 1), end, run.emit),
    )


async def _compact(state: NodeState, run: Run, context: Context) -> tuple[Method, View] | None:
    """Return the mildest change to the view that is enough. If there is none, stop the run."""
    view: View = {"folds": context.view.get("folds", []) + context.unfolded()}
    if context.through(view).fits():
        return "folded", view

    if run.agent.role == "executor":
        view |= await asyncio.to_thread(executor_prompt, run.policy, run.profile, run.mcp)
    if context.through(view).can_fit():
        tail = context.tail_start()
        view["masked"] = max(tail, context.view.get("masked", 0))
        if context.through(view).has_room_to_spare():
            return "masked", view
        if refusal := await TurnHooks(run, state.messages).refuse_compaction("auto"):
            state.stop("context_full", refusal, "Change the hook, or start a new thread.")
            return None
        view |= await _cut(state, run, context.through(view), tail)
        view |= _last_resort(context.through(view))
        if context.through(view).fits():
            return "summarised", view
        state.write(view=view)
    cause = f"do not fit a {run.window.tokens:,}-token window"
    state.stop(
        "context_full",
        f"The instructions, tools and latest message {cause}.",
        "Shorten the message or AGENTS.md, or choose a model with a larger window.",
    )
    return None


def _last_resort(context: Context) -> View:
    """If the request is still too long, clip the latest results, or else keep only an extract."""
    if context.fits():
        return {}
    if clipped := context.clipped():
        return clipped
    end = len(context.messages)
    if history.is_from_user(context.messages[-1]) or end <= context.view.get("cut", 0):
        return {}
    earlier, limit = context.view.get("summary", ""), _summary_chars(context)
    return context.cut_at(end, extractive_summary(earlier, context.visible(end), limit))


async def _compact_on_demand(
    state: NodeState, run: Run, context: Context
) -> tuple[Method, View] | None:
    """Put everything into the summary, but for calls that are still open."""
    messages, wish = state.messages, state.demand["text"] if state.demand else ""
    if refusal := await TurnHooks(run, messages).refuse_compaction("manual", wish):
        run.notify(refusal)
        return None
    _, results = history.last_exchange(messages)
    cut = len(messages) - (len(results) + 1 if history.unanswered(messages) else 0)
    view = await asyncio.to_thread(executor_prompt, run.policy, run.profile, run.mcp)
    return "summarised", view | await _cut(state, run, context.through(view), cut)


async def _cut(state: NodeState, run: Run, context: Context, cut: int) -> View:
    """Return the change to the view that puts a summary in place of the messages before `cut`."""
    if cut <= context.view.get("cut", 0):
        return {}
    old, earlier, limit = (
        context.visible(cut),
        context.view.get("summary", ""),
        _summary_chars(context),
    )
    cost = run.allowance.cost if run.allowance else known_cost(state.spent)
    # The user's own messages stay in the recap, so they alone are not worth a request.
    if over_budget(cost, run.settings.max_cost) or all(map(history.is_from_user, old)):
        summary = extractive_summary(earlier, old, limit)
    else:
        longest = run.window.chars(_TRANSCRIPT_SHARE)
        summary = await _summarise(state, run, earlier, old, limit, longest)
    view = context.cut_at(cut, summary)
    hooks = TurnHooks(run, state.messages)
    if run.agent.role == "executor" and (added := await hooks.start_session("compact")):
        view["recap"] += f"\n\nA hook says: {clip_middle(added, limit)}"
    return view


async def _summarise(
    state: NodeState,
    run: Run,
    earlier: str,
    messages: Sequence[AnyMessage],
    limit: int,
    longest: int,
) -> str:
    """Return the model's summary, or an extract if the model fails."""
    system, problem = prompt("summarizer", limit=limit), "its reply was empty"
    if state.demand and state.demand["text"]:
        system += f"\n\nThe user asks you to keep this above all: {state.demand['text']}"
    longest = min(longest, run.window.chars(_TRANSCRIPT_SHARE))
    for size in (longest, longest // 3, longest // 9):
        text = f"{clip_middle(earlier, size // 2)}\n\nTranscript:\n{transcript(messages, size)}"
        try:
            summary, spent = await ask_model(run, "summarizer", system, text.strip())
        except ModelError as error:
            problem = error.cause.rstrip(".")
            if isinstance(error, ContextOverflowError):
                continue
        else:
            state.spend(spent)
            if summary:
                return clip(summary, limit * 6 // 5)
        break
    run.notify(f"The summarizer failed ({problem}), so an extract is kept instead.")
    return extractive_summary(earlier, messages, limit)


def _summary_chars(context: Context) -> int:
    return min(context.free_chars(SUMMARY), _LONGEST_SUMMARY)
