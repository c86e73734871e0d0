"""Helps a small model out of a failure. Left alone, it copies its last reply."""

import difflib
import re
from collections.abc import Sequence

from graphcoder.graph import history
from graphcoder.graph.compact import trace
from graphcoder.graph.compact.additions import asked_for
from graphcoder.graph.compact.renames import word
from graphcoder.graph.state import Fold, State
from graphcoder.models.prompted.menu import Menu
from graphcoder.search.mentions.words import names_in
from graphcoder.text import ATTACHMENT, clip, clip_middle
from graphcoder.tools.matching import lines_with

_EDIT_KEYS = ("file_path", "old_string", "new_string")
_SHORT_FILE = 1500
_START_CHARS = 40
_MOST_LINES = 5
_MOST_PLACES = 12
_BRIEF_CHARS = 700
# The statement that failed in pytest, and what it raised.
_TELLING = re.compile(r"^(?:>|E) +(\S.*)$", re.M)
# npm and others begin their banners with ">" too.
_RAISED = re.compile(r"^E +\S", re.M)
_BUG = re.compile(r"\b(fix|bug|wrong|broken|incorrect\w*|should|expected|instead of)\b", re.I)
_MERE_WORDS = re.compile(
    r"\b(docstring|comment|typo|spelling|wording|annotation|type hint)s?\b", re.I
)
_MORE = re.compile(
    r"\b(also|and|then),? (please )?(add|change|create|fix (?!it|th)|remove|rename|update|write)"
    r"|\b(as well|in addition|both|the same (for|in))\b|^ *(2[.)]|[-*] .*\n *[-*]) ",
    re.I | re.M,
)
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def afresh(state: State) -> State:
    """Leaves the turn's steps out of the request. What remains is the task, and the code anew."""
    fold = Fold(start=state["turn"]["start"] + 1, end=len(state["messages"]), text="")
    span = state["messages"][fold["start"] :]
    if state["turn"]["plan"] or any(map(history.is_from_user, span)):
        return {}
    if state["view"].get("cut", 0) >= fold["start"]:
        return {}
    earlier = [each for each in state["view"].get("folds", []) if each["end"] <= fold["start"]]
    return {"view": {"folds": [*earlier, fold]}}


def brief(output: str) -> str:
    """Of a failed check's output, what a small model can take in."""
    if _RAISED.search(output):
        lines = list(dict.fromkeys(clip(line, 160) for line in _TELLING.findall(output)))
        return clip("\n".join(lines[:6]), _BRIEF_CHARS)
    return clip_middle(output, 2 * _BRIEF_CHARS)


def broken_assertion(output: str) -> str:
    """Of pytest's output, the first statement that failed."""
    found = re.search(r"^> +(\S.*)$", output, re.M) if _RAISED.search(output) else None
    return f"This must still hold: {clip(found[1], 160)}" if found else ""


def is_about_a_bug(state: State) -> bool:
    """And about nothing else, which would be lost with a try."""
    task = trace.task_of(state).partition(ATTACHMENT)[0]
    is_fix = _BUG.search(task) and not (_MERE_WORDS.search(task) or _MORE.search(task))
    is_fix = is_fix and not asked_for(task)
    return trace.intent(state) == "change" and bool(is_fix)


def concerns_task(state: State, tests: Sequence[str], output: str) -> bool:
    """True if one of these failing tests is named after code that the task names.

    For a bug, part of such a name will do, and so will the name in the failure's output.
    """
    names = names_in(trace.task_of(state))
    if tests and is_about_a_bug(state):
        if any(len(name) > 3 and word(name).search(output) for name in names):
            return True
        names += [part for name in names for part in _NAME_PART.findall(name)]
    names = [_letters(name) for name in names]
    # A test's file is named after a whole module, which says little about a new feature.
    cut = "/" if is_about_a_bug(state) else ".py"
    letters = " ".join(_letters(test.partition("[")[0].rpartition(cut)[2]) for test in tests)
    return trace.intent(state) == "change" and any(len(n) > 3 and n in letters for n in names)


def way_out(state: State) -> Menu | None:
    """After a change that failed, the only form in which it can be sent again. Blocks."""
    reply, results = history.last_exchange(state["messages"])
    if not (reply and results and results[-1].status == "error"):
        return None
    call = reply.tool_calls[-1]
    name = str(call["args"].get("file_path", ""))
    if not (text := trace.seen_text(state, name)).strip():
        return None
    if call["name"] == "Write":
        start = text.partition("\n")[0][:_START_CHARS]
        if len(text) > _SHORT_FILE or str(call["args"].get("content", "")).startswith(start):
            return Menu(frozenset({"Write"}))
        # Once it has begun as the file does, it goes on to copy the rest.
        same = {("Write", "file_path"): [name]}
        return Menu(frozenset({"Edit"}), same, starts={("Write", "content"): start})
    old = str(call["args"].get("old_string", ""))
    if call["name"] != "Edit" or text.count(old) == 1:
        return None
    if old and old in text:
        again = {("Edit", key): [call["args"].get(key, "")] for key in _EDIT_KEYS}
        return Menu(frozenset({"Write"}), again | {("Edit", "line"): lines_with(text, old)})
    real = {("Edit", "file_path"): [name], ("Edit", "old_string"): _real(text, old)}
    return Menu(frozenset({"Write"}), real)


def _real(text: str, old: str) -> list[str]:
    """Runs of lines that start like `old`, and occur only once."""
    lines, first = text.split("\n"), old.strip().partition("\n")[0]
    stripped = [line.strip() for line in lines]
    having = [line for line in stripped if first and first in line]
    alike = set(having or difflib.get_close_matches(first, set(stripped) - {""}, 3, 0.4))
    starts = [number for number, line in enumerate(stripped) if line in alike][:_MOST_PLACES]
    spans = [(start, start + size) for start in starts for size in range(1, _MOST_LINES + 1)]
    spans += [(start - size, start + 1) for start in starts for size in range(1, _MOST_LINES)]
    runs = ("\n".join(lines[max(start, 0) : end]).strip() for start, end in spans)
    return [run for run in dict.fromkeys(runs) if len(run) < 600 and text.count(run) == 1]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()
