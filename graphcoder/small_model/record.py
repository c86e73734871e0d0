"""Reads the record of the calls and their results, and holds an answer's claims against it."""

import re
from collections.abc import Iterator
from contextlib import suppress

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from graphcoder.errors import ActionError
from graphcoder.graph import history
from graphcoder.graph.profile import Objection, Trace
from graphcoder.policy.gate import verdict_on_reading
from graphcoder.workspace import files

LARGEST_FILE = 300_000
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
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
_INVENTED = Objection(
    "invented",
    "The model reported a result that no tool gave.",
    "No tool gave that result. Run the command with Bash, or say that you have not run it.",
)
_REFUSED = Objection(
    "refused",
    "The model said that it cannot use its tools, and did not try.",
    "You do have tools, and they work on the user's files. Call one now.",
)
_UNCHANGED = Objection(
    "unchanged",
    "The model reported a change without having changed any file.",
    "No file has changed. Words change nothing: make the change with Edit or Write.",
)


def was_sent_back(trace: Trace) -> bool:
    return trace.turn.get("sent_back", 0) > trace.turn["start"]


def replies(trace: Trace) -> list[AIMessage]:
    """Return the replies since the task, or since the work was last sent back."""
    start = max(trace.turn["start"], trace.turn.get("sent_back", 0))
    return [message for message in trace.messages[start:] if isinstance(message, AIMessage)]


def exchanges(trace: Trace) -> Iterator[tuple[ToolCall, ToolMessage]]:
    """Yield the turn's calls with their results."""
    calls: dict[str | None, ToolCall] = {}
    for message in trace.messages[trace.turn["start"] :]:
        if isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            yield calls[message.tool_call_id], message


def failed_change(trace: Trace) -> ToolCall | None:
    """Return the last call, if it is an Edit or a Write that failed."""
    reply, results = history.last_exchange(trace.messages)
    if reply and results and results[-1].status == "error":
        return reply.tool_calls[-1] if results[-1].name in ("Edit", "Write") else None
    return None


def seen_text(trace: Trace, name: str) -> str:
    """Read a file that the model has seen and may still see. Any other counts as empty."""
    workspace = trace.policy.workspace
    sightings = filter(None, (history.facts_of(each).get("sighting") for each in trace.messages))
    with suppress(ActionError, OSError):
        path = workspace.resolve(name)
        is_seen = any(sighting["path"] == str(path) for sighting in sightings)
        if is_seen and not workspace.hidden(path) and path.stat().st_size <= LARGEST_FILE:
            return history.clean(files.read_text(path, LARGEST_FILE))
    return ""


def may_read(trace: Trace, name: str) -> bool:
    """Tell whether a file may be shown to the model without asking the user."""
    with suppress(ActionError):
        return verdict_on_reading(trace.policy, name) == "allow"
    return False


def objection(trace: Trace, answer: str) -> Objection | None:
    """Object to an answer that claims what the record contradicts."""
    words = _CODE.sub("X", answer)
    # An answer may be about an earlier turn, so the whole thread counts.
    results = [each for each in trace.messages if isinstance(each, ToolMessage)]
    has_run = any(r.name == "Bash" and not history.facts_of(r).get("refused") for r in results)
    if _MADE_UP_RESULT.search(words) or (_CLAIMS_RUN.search(words) and not has_run):
        return _INVENTED
    if trace.changes.effects or trace.changes.blind:
        return None
    has_failed = any(result.status == "error" for _, result in exchanges(trace))
    if _REFUSES.search(words) and not has_failed:
        return _REFUSED
    has_acted = any(r.name not in ("Read", "Grep") and r.status != "error" for r in results)
    is_about_plan = trace.policy.mode == "plan" and "plan" in words.lower()
    if _CLAIMS_EDIT.search(words) and not (has_run or has_acted or is_about_plan):
        return _UNCHANGED
    return None
