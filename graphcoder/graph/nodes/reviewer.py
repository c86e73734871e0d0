"""Has the diff read against the task, by a helper with a fresh context and only reading tools."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from langchain_core.messages import AnyMessage

from graphcoder.events import Review, Reviewed
from graphcoder.graph import history
from graphcoder.graph.child import Checkpoint
from graphcoder.graph.context.size import Window
from graphcoder.graph.context.system_prompt import project_instructions
from graphcoder.graph.node_state import NodeState
from graphcoder.graph.nodes.checks import send_back
from graphcoder.graph.nodes.helper import Helper, first_entry, helper_loop
from graphcoder.graph.nodes.limits import MAX_FAULTS, stop_at_limit, stop_reason
from graphcoder.graph.run import Run
from graphcoder.graph.state import Loop, Stop, Update, View
from graphcoder.models.catalog import model_info
from graphcoder.models.routes import model_for
from graphcoder.prompts import prompt
from graphcoder.storage.images import inert
from graphcoder.text import clip, clip_middle, one_line
from graphcoder.verify.review import describe_change, parse_verdict

MOST_REVIEW_STEPS = 12
_LONGEST_FINDINGS = 6000
_EARLIER_MESSAGES = 3
_FINDINGS = "The reviewer asks for changes:\n{}\nMend what is right; explain what is not."
_ASK_AGAIN = "Call no more tools. End with one line: VERDICT: APPROVE or VERDICT: REQUEST_CHANGES."


async def reviewer(state: NodeState, run: Run) -> None:
    answer = next((ticket.get("answer") for ticket in state.loop["batch"]), None)
    state.write(loop={"batch": []})
    if stop_at_limit(state, run):
        return
    loop = await helper_loop(run, "reviewer", MOST_REVIEW_STEPS)
    window = Window(loop["window"], loop["chars_per_token"])
    tiny = 0 if state.manual_action else run.control.tiny_diff_lines
    changes, checks = run.changes(state.turn, state.effects), state.turn["checks"]
    change = await asyncio.to_thread(
        describe_change, changes, checks, run.policy.workspace, window.chars(1), tiny
    )
    if not change:
        state.stop("done")
        return
    brief = f"{_task_and_report(state.messages, state.turn['scope_start'], window)}\n\n{change}"

    # A review that waits for an answer is taken up again, as long as it is of the same work.
    digest = hashlib.sha256(f"{state.turn['rounds']}{brief}".encode(errors="replace")).hexdigest()
    helper = Helper(state, run, f"review-{state.turn['number']}-{digest[:12]}")
    with run.control.skippable() as skip:
        read, question = await _review(helper, await _first_entry(run, loop, brief), answer)
    if question:
        helper.pass_on(asdict(question), state.messages[-1].id or "")
        return
    await helper.delete()
    if skip.asked and not run.control.cancelled:
        run.notify("The review was skipped.")
        state.write(turn={"verified": False})
        state.stop("done")
        return
    review, findings = _verdict(read["messages"], read["loop"])
    if review == "not_done" and stop_at_limit(state, run):
        return
    run.emit(Reviewed(review=review, findings=findings))
    state.write(turn={"review": review})
    findings = findings or "It gave no details. Compare your change with the task."
    if review != "changes_requested":
        state.stop("done")
    elif state.manual_action:
        state.append(history.note(f"A review that the user asked for found:\n{findings}"))
        state.stop("changes_requested", "See the findings above.")
    elif not run.given(read).profile.review_is_binding:
        run.notify("A small model's review is only advice, so the work is not sent back.")
        state.stop("done")
    else:
        cause = f"The reviewer still asks for changes: {one_line(findings, 300)}"
        send_back(state, run, _FINDINGS.format(findings), "changes_requested", cause)


async def _review(helper: Helper, first: Update, answer: dict[str, Any] | None) -> Checkpoint:
    """Run the reviewer. If it gives no verdict, remind it once."""
    stored = await helper.load()
    now = await helper.work(stored, {} if stored.state.get("messages") else first, answer)
    loop, parent = now.state["loop"], helper.parent
    is_over = now.question or now.state["turn"].get("rounds") or _failure(loop)
    if is_over or stop_reason(helper.run, parent.loop, parent.spent):
        return now
    if _verdict(now.state["messages"], loop)[0] != "not_done":
        return now
    again: Update = {
        "messages": [history.note(_ASK_AGAIN)],
        "turn": {"rounds": 1},
        "loop": {"last_step": loop["steps"] + 1, "trail": []},
    }
    return await helper.work(now, again)


async def _first_entry(run: Run, loop: Loop, brief: str) -> Update:
    spec = model_for("reviewer", run.settings)
    info = await model_info(spec)
    compact = run.plugins.small_profile.suits(run.settings, spec, loop["window"])
    instructions = await asyncio.to_thread(project_instructions, run.policy)
    system = prompt(run.plugins.profile(compact=compact).reviewer_prompt, instructions=instructions)
    view = View(system=system, compact=compact, text_only=bool(info and info.images is False))
    return first_entry(history.task_message(inert(brief)), view, loop)


def _task_and_report(messages: Sequence[AnyMessage], first: int, window: Window) -> str:
    limit, parts = window.chars(0.12), []
    if earlier := [m for m in messages[:first] if history.is_from_user(m)][-_EARLIER_MESSAGES:]:
        said = [f"User: {clip(history.text_of(message), 500)}" for message in earlier]
        said.append(f"Agent: {clip_middle(history.last_words(messages[:first]), 1500)}")
        parts.append("Earlier, for background:\n" + clip_middle("\n".join(said), limit // 2))
    parts.append("The task:\n" + clip_middle(history.words_of_user(messages[first:]), limit))
    parts.append(f"The agent's report:\n{clip(history.last_words(messages), limit // 3)}")
    return "\n\n".join(parts)


def _failure(loop: Loop) -> Stop | None:
    """Return what stopped the reviewer, unless a reminder might still get a verdict from it."""
    stop = loop["stop"]
    is_broken = stop and stop["status"] in ("error", "context_full", "cancelled")
    return stop if is_broken and loop["faults"] < MAX_FAULTS else None


def _verdict(messages: Sequence[AnyMessage], loop: Loop) -> tuple[Review, str]:
    if stop := _failure(loop):
        return "not_done", stop["cause"]
    review, findings = parse_verdict(history.without_thinking(history.last_words(messages)))
    if review == "not_done" or not history.ends_with_answer(messages):
        review, findings = "not_done", f"The reviewer gave no clear verdict.\n{findings}".strip()
    return review, clip(findings, _LONGEST_FINDINGS)
