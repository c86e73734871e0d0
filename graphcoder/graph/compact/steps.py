"""Which calls make sense at this step. A small model takes whatever it is offered."""

import re
from dataclasses import replace

from langchain_core.messages import AIMessage, ToolMessage

from graphcoder.graph import history
from graphcoder.graph.acting import cycles
from graphcoder.graph.compact import additions, renames, retrying, running, suspects, trace, values
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import FINISH, Menu
from graphcoder.models.prompted.writing import UP_FRONT

VERDICTS = ("VERDICT: APPROVE", "VERDICT: REQUEST_CHANGES")
_GUIDED_STEPS = 3
"""After these, it may have found that the work lies elsewhere, or that there is none."""
_EVERYWHERE = re.compile(r"\b(rename|replace|all|every\w*|each|throughout)\b", re.I)
_NEEDS_A_COMMAND = re.compile(
    r"\b(delete|remove|move|install|chmod|executable|git)\b"
    r"|\brename (the )?(file|folder|directory|[\w/`-]{1,200}\.\w{1,4}`? to)\b",
    re.I,
)


def menu_for(state: State) -> Menu:
    """Blocks."""
    if state["loop"]["role"] == "reviewer":
        return Menu(verdicts=VERDICTS)
    seen, intent = trace.seen_files(state), trace.intent(state)
    withheld = set() if seen else {"Edit"}
    if not _EVERYWHERE.search(trace.words_of_user(state)):
        withheld.add("replace_all")
    if intent == "answer":
        withheld |= {"Edit", "Write"}
    elif intent == "change":
        withheld |= _before_any_change(state)
    if running.has_just_failed(state):
        withheld.add(FINISH)
    elif running.is_owed(state):
        withheld = (withheld - {"Bash"}) | {FINISH}
    if cycles.repeats(state["loop"]["trail"]) >= cycles.WARN_AT:
        reply, _ = history.last_exchange(state["messages"])
        withheld |= {call["name"] for call in reply.tool_calls} if reply else set()
    fix = suspects.next_edit(state) or Menu()
    special = additions.next_write(state) or renames.ending(state)
    special = special or (fix if fix.repair else retrying.way_out(state))
    special = special or renames.next_edit(state, seen) or values.next_edit(state) or fix
    if ("Edit", "line") not in special.choices:
        withheld.add("line")
    choices = {("Edit", "file_path"): seen, **special.choices}
    return replace(special, withheld=special.withheld | withheld, choices=choices)


def _before_any_change(state: State) -> set[str]:
    """Since the task, or since the checks or the reviewer sent it back."""
    latest = state["messages"][trace.round_start(state) :]
    replies = [m for m in latest if isinstance(m, AIMessage)]
    own = [reply for reply in replies if not reply.response_metadata.get(UP_FRONT)]
    results = [m for m in latest if isinstance(m, ToolMessage)]
    has_acted = any(m.name in ("Edit", "Write", "Bash") and m.status != "error" for m in results)
    is_refused = any(map(trace.is_denied_by_user, results))
    if has_acted or is_refused:
        return set()
    withheld = set() if _NEEDS_A_COMMAND.search(trace.task_of(state)) else {"Bash"}
    if len(own) >= _GUIDED_STEPS:
        return withheld if results and results[-1].status == "error" else set()
    has_the_code = replies and not own
    return withheld | {FINISH} | ({"Grep"} if has_the_code else set())
