"""Has the diff read against the task, by the agent loop with a fresh context and reading tools."""

import asyncio
from typing import Any, cast

from langgraph.graph.state import CompiledStateGraph

from graphcoder.events import Notice, Review, Reviewed
from graphcoder.graph import history
from graphcoder.graph.active_profile import PROFILES, profile_of
from graphcoder.graph.asking import without_thinking
from graphcoder.graph.checking.review_brief import review_brief
from graphcoder.graph.checking.rounds import send_back
from graphcoder.graph.checking.verdicts import parse_verdict
from graphcoder.graph.context.system_prompt import project_instructions
from graphcoder.graph.control import control, emit
from graphcoder.graph.limits import reached
from graphcoder.graph.starting.demands import demanded
from graphcoder.graph.starting.setup import model_for, settings_of
from graphcoder.graph.state import State, applied, combined, fresh_loop, stopped
from graphcoder.models.catalog import model_info
from graphcoder.prompts import prompt
from graphcoder.storage.images import inert
from graphcoder.text import clip, one_line

MOST_REVIEW_STEPS = 12
_LONGEST_FINDINGS = 6000
_ASK_AGAIN = "Call no more tools. End with one line: VERDICT: APPROVE or VERDICT: REQUEST_CHANGES."

ReadingLoop = CompiledStateGraph[State, Any, State, State]


async def reviewer(state: State, reading: ReadingLoop) -> State:
    fresh = await _fresh_context(state)
    tiny = 0 if demanded(state) else control().tiny_diff_lines
    brief = await asyncio.to_thread(review_brief, applied(state, {"loop": fresh["loop"]}), tiny)
    if brief is None:
        return {"loop": stopped("done", "")}
    with control().skippable() as skip:
        read = await _read(
            state, reading, fresh | State(messages=[history.task_message(inert(brief))])
        )
    counted = _handed_back(read)
    if skip.asked and not control().cancelled:
        emit(Notice(text="The review was skipped."))
        return combined(counted, {"turn": {"verified": False}, "loop": stopped("done", "")})
    review, findings = _verdict(read)
    if review == "not_done" and reached(applied(state, counted)):
        return counted
    emit(Reviewed(review=review, findings=findings))
    is_binding = profile_of(fresh).review_is_binding or demanded(state)
    if review == "changes_requested" and not is_binding:
        # A small model finds faults that are not there, and then ruins good work to mend them.
        emit(Notice(text="A small model's review is only advice, so the work is not sent back."))
        return combined(counted, {"turn": {"review": review}, "loop": stopped("done", "")})
    return combined(counted, {"turn": {"review": review}}, _consequence(state, review, findings))


async def _read(state: State, reading: ReadingLoop, fresh: State) -> State:
    """A reviewer that gives no verdict is reminded once."""
    read = cast(State, await reading.ainvoke(fresh))
    is_over = read["loop"]["stop"] or reached(applied(state, _handed_back(read)))
    if is_over or _verdict(read)[0] != "not_done":
        return read
    again: State = {
        "messages": [history.note(_ASK_AGAIN)],
        "loop": {"last_step": read["loop"]["steps"] + 1, "trail": [], "faults": 0},
    }
    return cast(State, await reading.ainvoke(applied(read, again)))


async def _fresh_context(state: State) -> State:
    settings, loop = settings_of(state), state["loop"]
    spec = model_for("reviewer", settings)
    main, info = model_for("executor", settings), await model_info(spec)
    is_own_model = (spec.name, spec.base_url) != (main.name, main.base_url)
    window = (info.window if info and is_own_model else None) or loop["window"]
    last_step = min(loop["steps"] + MOST_REVIEW_STEPS, loop["last_step"])
    own = fresh_loop("reviewer", last_step, window, loop["chars_per_token"])
    own["steps"] = loop["steps"]
    compact = PROFILES["compact"].suits(settings, spec, window)
    instructions = await asyncio.to_thread(project_instructions, state)
    profile = profile_of({"view": {"compact": compact}})
    system = prompt(profile.reviewer_prompt, instructions=instructions)
    return {
        "setup": state["setup"],
        "spent": state["spent"],
        "loop": own,
        "view": {
            "system": system,
            "compact": compact,
            "text_only": bool(info and info.images is False),
        },
        "turn": {"start": 0, "scope_start": 0, "plan": [], "subtask": 0, "verified": False},
    }


def _handed_back(read: State) -> State:
    """Its calls count against the turn's limits, and what the user granted it holds on."""
    return {
        "loop": {"steps": read["loop"]["steps"]},
        "spent": read["spent"],
        "setup": read["setup"],
    }


def _verdict(read: State) -> tuple[Review, str]:
    if stop := read["loop"]["stop"]:
        return "not_done", stop["cause"]
    review, findings = parse_verdict(without_thinking(history.last_words(read["messages"])))
    if review == "not_done" or not history.ends_with_answer(read["messages"]):
        review, findings = "not_done", f"The reviewer gave no clear verdict.\n{findings}".strip()
    return review, clip(findings, _LONGEST_FINDINGS)


def _consequence(state: State, review: Review, findings: str) -> State:
    if review != "changes_requested":
        return {"loop": stopped("done", "")}
    findings = findings or "It gave no details. Compare your change with the task."
    text = f"The reviewer asks for changes:\n{findings}\nMend what is right; explain what is not."
    if demanded(state):
        found = history.note(f"A review that the user asked for found:\n{findings}")
        return {
            "messages": [found],
            "loop": stopped("changes_requested", "See the findings above."),
        }
    cause = f"The reviewer still asks for changes: {one_line(findings, 300)}"
    return send_back(state, text, "changes_requested", cause)
