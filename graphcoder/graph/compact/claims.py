"""Notices an answer with nothing behind it. The model is told once, and then the turn fails."""

import asyncio
import hashlib
import re
from dataclasses import dataclass

from graphcoder.events import Notice
from graphcoder.graph import history
from graphcoder.graph.compact import additions, renames, running, trace
from graphcoder.graph.compact.intent import without_code
from graphcoder.graph.control import emit
from graphcoder.graph.planning.plans import has_more
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State, stopped

_EDITED = "(added|changed|corrected|created|edited|fixed|modified|removed|renamed|updated|written)"
_CLAIMS_EDIT = re.compile(rf"\bI('ve| have)?( \w+ly| now)? ({_EDITED}|wrote)\b", re.I)
_CLAIMS_RUN = re.compile(
    r"\bI('ve| have)?( \w+ly| then| also)? (ran|executed)\b|\bI('ve| have) (run|tested)\b"
    r"|\b(all( the)?|the) tests( now| have)? (pass|passed|are passing)\b"
    r"|\b(was|been) (run|executed) successfully\b",
    re.I,
)
_MADE_UP_RESULT = re.compile(r"^ ?<(tool_response|tool_result)>", re.M)
_REFUSES = re.compile(
    r"\bI( a|\W)m (not able|unable) to (directly )?(access|read|run|execute|open|edit|modify|use)\b"
    r"|\bI (can\W?t|cannot) (directly )?(access|read|run|execute|open|edit|modify|create|use)\b"
    r"|\bI (don\Wt|do not) have (direct )?(access|the (ability|capability|tools))\b"
    r"|\bas an AI\b|\bplease (provide|share|paste) (me with )?the (code|contents?|file)\b",
    re.I,
)
_NEEDS_NOTHING = re.compile(r"\balready\b|\bno changes? (is |are |was |were )?(need|necess)", re.I)
_CHORE_ASKED = re.compile(r"\b(git|branch|commit|tag|remote|install|folder|directory)\b", re.I)
_CHORE_COMMAND = re.compile(
    r"\bgit (add|branch|checkout|commit|push|remote|stash|switch|tag)\b|\b(install|mkdir)\b"
)
_REMEDY = "Resume with a hint, or choose a stronger model with --model."


@dataclass(frozen=True)
class _Fault:
    kind: str
    cause: str
    correction: str


_INVENTED = _Fault(
    "invented",
    "The model reported a result that no tool gave.",
    "No tool gave that result. Run the command with Bash, or say that you have not run it.",
)
_NOT_RUN = _Fault(
    "not_run",
    "The task asks for a run, and the model did not try one.",
    "You have not run it yet. Run it with Bash.",
)
_REFUSED = _Fault(
    "refused",
    "The model said that it cannot use its tools, and did not try.",
    "You do have tools, and they work on the user's files. Call one now.",
)
_UNCHANGED = _Fault(
    "unchanged",
    "The model ended its turn without having changed any file.",
    "No file has changed. Words change nothing: make the change with Edit or Write.",
)


async def challenged(state: State, answer: str) -> State:
    """What follows an answer of the executor, if anything does."""
    if (fault := _fault(state, without_code(answer)) or await _not_added(state)) is None:
        return await _unfinished_rename(state)
    corrected = state["turn"].get("corrected", [])
    if fault.kind in corrected:
        # The note keeps the turn open, so that a resume asks the model again.
        ending = stopped("error", fault.cause, _REMEDY)
        return {"messages": [history.note(fault.correction)], "loop": ending}
    emit(Notice(text=f"{fault.cause} It is told so."))
    return {
        "messages": [history.note(fault.correction)],
        "turn": {"corrected": [*corrected, fault.kind]},
    }


async def _not_added(state: State) -> _Fault | None:
    is_due = trace.has_changed_files(state) and not _owes_no_change(state)
    if not (is_due and (addition := await asyncio.to_thread(additions.missing, state))):
        return None
    return _Fault(
        "not_added",
        f"The task asks for {addition.name}(), and the model did not define it.",
        f"The task is not done. Nothing defines {addition.name}() yet. Add it with Write.",
    )


async def _unfinished_rename(state: State) -> State:
    """Some of what is left may mean something else, so the model need not agree."""
    name = renames.old_name(trace.task_of(state)) if trace.has_changed_files(state) else None
    if not (name and (lines := await asyncio.to_thread(renames.leftovers, state, name))):
        return {}
    places, corrected = "\n".join(lines), state["turn"].get("corrected", [])
    kind = hashlib.sha256(places.encode(errors="replace")).hexdigest()[:8]
    if kind in corrected:
        emit(Notice(text=history.clean(f"{name} still occurs:\n{places}")))
        return {}
    note = history.note(f"The task is not done. {name} still occurs here:\n{places}")
    return {"messages": [note], "turn": {"corrected": [*corrected, kind]}}


def _fault(state: State, words: str) -> _Fault | None:
    exchanges = list(trace.exchanges(state))
    commands = (result for call, result in exchanges if call["name"] == "Bash")
    has_run = any(not history.facts_of(result).get("refused") for result in commands)
    is_first_turn = state["turn"]["start"] == 0
    # In a later turn, a question may be about what an earlier one did.
    is_about_now = is_first_turn or trace.intent(state) == "change"
    was_checked = bool(state["turn"]["checks"])
    claims_run = is_about_now and not (has_run or was_checked) and _CLAIMS_RUN.search(words)
    if claims_run or _MADE_UP_RESULT.search(words):
        return _INVENTED
    if trace.has_changed_files(state):
        return _NOT_RUN if running.is_owed(state) else None
    if _REFUSES.search(words) and not any(result.status == "error" for _, result in exchanges):
        return _REFUSED
    is_about_plan = policy_of(state).mode == "plan" and "plan" in words.lower()
    if is_about_now and _CLAIMS_EDIT.search(words) and not (has_run or is_about_plan):
        return _UNCHANGED
    if trace.intent(state) != "change" or _owes_no_change(state):
        return None
    is_told = _UNCHANGED.kind in state["turn"].get("corrected", [])
    return None if is_told and _NEEDS_NOTHING.search(words) else _UNCHANGED


def _owes_no_change(state: State) -> bool:
    """A later subtask may make it, the user said no, or the work was a commit or the like."""
    if has_more(state["turn"]):
        return True
    is_chore = _CHORE_ASKED.search(trace.task_of(state))
    for call, result in trace.exchanges(state):
        has_run = call["name"] == "Bash" and result.status != "error"
        if is_chore and has_run and _CHORE_COMMAND.search(str(call["args"].get("command"))):
            return True
        if call["name"] in ("Edit", "Write", "Bash") and trace.is_denied_by_user(result):
            return True
    return False
