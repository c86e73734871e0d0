"""Lets a small model have several fresh tries at a bug that a test shows.

It cannot learn from a wrong fix: it defends it, or piles another on it. But one of a few
independent tries is often right, and the test tells which.
"""

from itertools import pairwise, takewhile

from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from graphcoder.graph import history
from graphcoder.graph.checking.changes import changed_files, effects_in_scope, snapshots_of
from graphcoder.graph.compact import trace
from graphcoder.graph.compact.example_check import command_for
from graphcoder.graph.compact.fragments import widened
from graphcoder.graph.compact.retrying import afresh, is_about_a_bug
from graphcoder.graph.state import Fold, State, combined
from graphcoder.models.prompted.writing import THOUGHT
from graphcoder.text import ATTACHMENT, clip
from graphcoder.workspace.text import TextFile

MOST_TRIES = 8
TEMPERATURE = 0.8
"""At the usual one, each try would be the same."""
_LONGEST_TASK = 600


def taking_back(state: State, hint: str) -> State:
    """The Edit that restores the one file that the turn has changed, if it may. Blocks."""
    turn, earlier = state["turn"], _takings_back(state)
    if len(earlier) >= MOST_TRIES - 1 or is_given_up(state):
        return {}
    if turn["plan"] or turn["scope_start"] != turn["start"] or not (change := _own_change(state)):
        return {}
    name, before, after = change
    if trace.seen_text(state, name) != after or not (edit := _edit_between(after, before)):
        return {}
    arguments = {"file_path": name, "old_string": edit[0], "new_string": edit[1]}
    call = ToolCall(name="Edit", args=arguments, id=history.new_id()[:9])
    words, metadata = "That did not help, so it is taken back.", {history.TAKES_BACK: hint}
    reply = AIMessage(words, id=history.new_id(), tool_calls=[call], response_metadata=metadata)
    return {"messages": [reply], "turn": {"owes_checks": True}}


def before_step(state: State) -> State:
    """Leaves a failed try out of the request."""
    messages = state["messages"]
    reply, results = history.last_exchange(messages)
    if reply is None or not results:
        return {}
    if (hint := reply.response_metadata.get(history.TAKES_BACK)) is not None:
        note = f"{task_with(state, hint)}\nFix the code with one small Edit."
        sent: State = {"messages": [history.note(note)], "turn": {"sent_back": len(messages)}}
        return combined(sent, afresh(state), {"loop": {"trail": []}})
    fold = Fold(start=len(messages) - len(results) - 1, end=len(messages), text="")
    folds = state["view"].get("folds", [])
    return {"view": {"folds": [*folds, fold]}} if _was_refused(state) and fold not in folds else {}


def answer(state: State) -> AIMessage | None:
    """Ends a try, so that the checks follow. The Edit's reason serves as the answer. Blocks."""
    reply, results = history.last_exchange(state["messages"])
    if not (reply and results) or history.TAKES_BACK in reply.response_metadata:
        return None
    if any(result.name != "Edit" for result in results):
        return None
    is_made = all(result.status == "success" for result in results)
    if not ((is_made and _takings_back(state)[-1:] == [True]) or _is_piling(state, len(results))):
        return None
    reason = (reply.response_metadata.get(THOUGHT) or history.text_of(reply)) if is_made else ""
    changed = (c for c, r in trace.exchanges(state) if c["name"] == "Edit" and r.status != "error")
    name = [*changed][-1]["args"]["file_path"]
    return AIMessage(f"{reason}\nChanged {name}.".strip(), id=history.new_id())


def _is_piling(state: State, results: int) -> bool:
    """It has sent a second Edit for a bug, and the task's example can tell how things stand."""
    earlier = state["messages"][trace.round_start(state) : -results]
    edits = (each for each in earlier if isinstance(each, ToolMessage) and each.name == "Edit")
    has_edited = any(each.status == "success" for each in edits)
    return has_edited and is_about_a_bug(state) and bool(command_for(state))


def hints(state: State) -> list[str]:
    """What each try that was taken back has shown, if anything."""
    kept = (each.response_metadata for each in state["messages"][state["turn"]["start"] :])
    return [each[history.TAKES_BACK] for each in kept if history.TAKES_BACK in each]


def task_with(state: State, hint: str) -> str:
    return f"{clip(trace.task_of(state).partition(ATTACHMENT)[0], _LONGEST_TASK)}\n{hint}".strip()


def is_given_up(state: State) -> bool:
    """The user would not have a change taken back."""
    return not all(_takings_back(state))


def is_another_try(state: State) -> bool:
    _, results = history.last_exchange(state["messages"])
    return bool(_takings_back(state)) or _was_refused(state) or any(map(trace.is_vetoed, results))


def _takings_back(state: State) -> list[bool]:
    """Whether each one of this turn worked."""
    pairs = pairwise(state["messages"][state["turn"]["start"] :])
    results = (result for reply, result in pairs if history.TAKES_BACK in reply.response_metadata)
    return [getattr(result, "status", "") == "success" for result in results]


def _own_change(state: State) -> tuple[str, str, str] | None:
    """The one file that the turn has changed, with its text before and after.

    None if anybody but the model's calls has changed it in between.
    """
    snapshots, effects = snapshots_of(state), effects_in_scope(state)
    if len(files := changed_files(snapshots, effects)) != 1:
        return None
    steps = zip(effects, snapshots.steps([effect["change"] for effect in effects]), strict=True)
    chain = [(e["source"], f) for e, changed in steps for f in changed if f.path == files[0].path]
    is_unbroken = all(first.after == then.before for (_, first), (_, then) in pairwise(chain))
    if not is_unbroken or any(source != "call" for source, _ in chain):
        return None
    ends = (chain[0][1].before, chain[-1][1].after)
    before, after = (end and TextFile.decode(snapshots.read(end)) for end in ends)
    if not (before and after):
        return None
    return files[0].path, history.clean(before.text), history.clean(after.text)


def _was_refused(state: State) -> bool:
    """The last Edit would have done harm, or nothing. Shown that, the model sends it again."""
    reply, results = history.last_exchange(state["messages"])
    if not (reply and len(results) == 1 and results[0].name == "Edit"):
        return False
    given = reply.tool_calls[0]["args"]
    is_idle = "old_string" in given and given["old_string"] == given.get("new_string")
    return trace.is_vetoed(results[0]) or (is_idle and is_about_a_bug(state))


def _edit_between(old: str, new: str) -> tuple[str, str] | None:
    olds, news = old.splitlines(keepends=True), new.splitlines(keepends=True)
    head = _shared(olds, news)
    tail = _shared(olds[head:][::-1], news[head:][::-1])
    start, kept = len("".join(olds[:head])), len("".join(olds[len(olds) - tail :]))
    at = range(start, len(old) - kept)
    return widened(old, at, old[at.start : at.stop], new[start : len(new) - kept])


def _shared(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
