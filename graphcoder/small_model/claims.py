"""Objects to an answer that claims what the record of the calls contradicts."""

import re

from langchain_core.messages import ToolMessage

from graphcoder.graph import history
from graphcoder.graph.profile import Objection, Trace
from graphcoder.small_model import record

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


def objection(trace: Trace, answer: str) -> Objection | None:
    words = _CODE.sub("X", answer)
    # An answer may be about an earlier turn, so the whole thread counts.
    results = [each for each in trace.messages if isinstance(each, ToolMessage)]
    has_run = any(r.name == "Bash" and not history.facts_of(r).get("refused") for r in results)
    if _MADE_UP_RESULT.search(words) or (_CLAIMS_RUN.search(words) and not has_run):
        return _INVENTED
    if trace.changes.effects or trace.changes.blind:
        return None
    has_failed = any(result.status == "error" for _, result in record.exchanges(trace))
    if _REFUSES.search(words) and not has_failed:
        return _REFUSED
    has_acted = any(r.name not in ("Read", "Grep") and r.status != "error" for r in results)
    is_about_plan = trace.policy.mode == "plan" and "plan" in words.lower()
    if _CLAIMS_EDIT.search(words) and not (has_run or has_acted or is_about_plan):
        return _UNCHANGED
    return None
