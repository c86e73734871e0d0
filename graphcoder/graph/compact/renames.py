"""Sees a rename through. A small model tends to stop after the first file."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from graphcoder.graph import history
from graphcoder.graph.compact import trace
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import FINISH, Menu
from graphcoder.text import ATTACHMENT
from graphcoder.workspace.grep import Search
from graphcoder.workspace.walk import Deadline, walk

_RENAME = re.compile(
    r"\b(?:rename\b|change the name of\b)(?P<before>[^\n]{1,200}?)\s(?:to|as|into)\s+[`'\"]?\w"
    r"|(?:^|(?<=[.!?:] ))(?P<subject>(?:[^\n.]|\.\w){1,200}?)"
    r"\s(?:should|must|needs to|ought to) be (?:called|named|renamed(?: to)?)\s+(?P<new>[`'\"]?\w+)"
    r"[()`'\"]*(?: instead| everywhere| throughout)?(?:[.,;](?!\w)|$)",
    re.I | re.M,
)
_CALLS_IT = re.compile(
    r"(?<!not )(?<!n't )\b(?:(?:call|name) it|rename it to)\s+[`'\"]?(?-i:\w*(?:_|[A-Z]))", re.I
)
_POOR_NAME = re.compile(r"\b(named?|mislead\w*|unclear|confus\w+|cryptic|vague|misspel\w+)\b", re.I)
_LIBRARIES = (
    "csv functools itertools json logging math os os.path pickle random re shutil subprocess"
)
_NOT_FOREIGN = "".join(rf"(?<!(?<![\w.]){re.escape(name)}\.)" for name in _LIBRARIES.split())
_KEEPS_SOME = re.compile(r"\b(but|except|keep|leave|only|not)\b|n\Wt\b", re.I)
# As in "the rename function fails to start", "a command to rename" and "do not rename".
_NOT_ASKED = re.compile(
    r"(\b(a|the|its|fix|not|never|don\Wt)\s+|[`.-]"
    r"|\b(command|option|flag|function|method|script|button|way)\s+to\s+)\Z",
    re.I,
)
_NAMING = re.compile(r"\b(renam\w+|names?)\b", re.I)
_BECOMES = re.compile(r"\b(\w+)[()`'\"]*\s(?:to|as|into|->|→)\s")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_CODE_LIKE = re.compile(r"_|.[A-Z]")
_FILE = re.compile(r"\S+\.(py|[jt]sx?|go|rs|rb|java|cp{0,2}|h|json|toml|ya?ml|md|txt|sh)\b(?!\()")
_KINDS_OF_CODE = frozenset(
    {"argument", "attribute", "class", "constant", "exception", "field", "function", "helper"}
    | {"method", "module", "parameter", "property", "variable"}
)
_KINDS = _KINDS_OF_CODE | {"the", "file", "setting", "it"}
_LONGEST_TASK = 2000
_LONGEST_LINE = 600
_LONGEST_SPAN = 1200
_MOST_LINES = 8
_SECONDS = 2


def old_name(task: str) -> str | None:
    """Of "rename the function old in a.py to new", or "old should be called new"."""
    words = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    asked = (m for m in _RENAME.finditer(words) if not _NOT_ASKED.search(words[: m.start()]))
    if it := _CALLS_IT.search(words):
        earlier = _NAME.findall(_FILE.sub(" ", words[: it.start()]))
        likely = [name for name in earlier if _CODE_LIKE.search(name)]
        is_new = re.search(
            r"\b(add|copy|create|extract|implement|write)\b", words[: it.start()], re.I
        )
        is_poor = _POOR_NAME.search(words[: it.start()]) or "rename" in it[0].lower()
        if len(set(likely)) == 1 and is_poor and not is_new:
            return str(likely[0])
    if not (match := next(asked, None)):
        return None
    phrase = match["before"] or match["subject"]
    if "rename" not in match[0].lower() and not _is_about_code(phrase, match["new"]):
        return None
    subject = re.split(r"\s(?:in|of|on|across|throughout|everywhere)\b|,", phrase.strip(", "))[0]
    names = _NAME.findall(_FILE.sub(" ", subject))
    likely = [name for name in names if _CODE_LIKE.search(name)]
    return next(reversed(likely or [name for name in names if name.lower() not in _KINDS]), None)


def _is_about_code(phrase: str, new: str | None) -> bool:
    """Not "change the name of the user to admin", nor "save() should be called twice"."""
    if new:
        return new != new.lower() or "_" in new or new.startswith("`")
    return "(" in phrase or not _KINDS_OF_CODE.isdisjoint(phrase.lower().split())


def word(name: str) -> re.Pattern[str]:
    """Not as in `json.load`, which is none of the project's."""
    return re.compile(rf"{_NOT_FOREIGN}\b{name}\b")


def span_of_word(text: str, name: str) -> range | None:
    """From its first use to its last, if that is short, and it is also part of longer names."""
    uses = list(word(name).finditer(text))
    if not uses or len(uses) == text.count(name):
        return None
    span = range(uses[0].start(), uses[-1].end())
    return span if len(span) <= _LONGEST_SPAN else None


def names_that_go(task: str) -> set[str]:
    """Also of "change the name of a to b", and of "rename a to b and c to d"."""
    words = task.partition(ATTACHMENT)[0][:_LONGEST_TASK]
    others = _BECOMES.findall(words) if _NAMING.search(words) else []
    return set(filter(None, [old_name(task), *others]))


def next_edit(state: State, seen: Sequence[str]) -> Menu | None:
    """While files that it has seen have the old name, an Edit is of that name. Blocks."""
    if not (name := old_name(trace.task_of(state))) or "alias" in trace.task_of(state):
        return None
    whole = word(name)
    texts = {path: text for path in seen if whole.search(text := trace.seen_text(state, path))}
    if not texts:
        return None
    choices: dict[tuple[str, str], Sequence[Any]] = {("Edit", "file_path"): list(texts)}
    if all(_is_one_edit(text, name) for text in texts.values()):
        # The new name is among the words that follow it.
        later = whole.split(trace.task_of(state)[:_LONGEST_TASK], maxsplit=1)[-1]
        others = [each for each in dict.fromkeys(_NAME.findall(later)) if each != name]
        choices |= {("Edit", "old_string"): [name], ("Edit", "replace_all"): [True]}
        choices["Edit", "new_string"] = others
    else:
        lines = (line.strip() for text in texts.values() for line in text.split("\n"))
        short = (line for line in lines if len(line) < _LONGEST_LINE and whole.search(line))
        choices["Edit", "old_string"] = list(dict.fromkeys(short))[:50]
    # A plain word such as `load` may also name something else, which only the model can tell.
    is_distinct = name != name.lower() or "_" in name
    is_stuck = any(result.status == "error" for _, result in trace.exchanges(state))
    is_forced = is_distinct and not (is_stuck or _KEEPS_SOME.search(trace.task_of(state)))
    others_withheld = {FINISH, "Read", "Grep", "Bash"} if is_forced else set()
    return Menu(frozenset({"Write", *others_withheld}), choices)


def ending(state: State) -> Menu | None:
    """It has tried to rename what is gone, and would go on trying. Blocks."""
    name = old_name(trace.task_of(state))
    reply, results = history.last_exchange(state["messages"])
    has_failed = bool(results) and results[-1].status == "error"
    is_late = has_failed and reply and reply.tool_calls[-1]["args"].get("old_string") == name
    if not (name and is_late) or leftovers(state, name):
        return None
    return Menu(frozenset({"Edit", "Write", "Read", "Grep"}))


def _is_one_edit(text: str, name: str) -> bool:
    return text.count(name) == len(word(name).findall(text)) or bool(span_of_word(text, name))


def leftovers(state: State, name: str) -> list[str]:
    """The first lines that still have the name, as Grep shows them. Blocks."""
    workspace, deadline = workspace_of(state), Deadline(_SECONDS)
    search, own = Search(rf"\b{name}\b", False, deadline), word(name)
    found = (
        f"{workspace.name(path)}: {hit.text.strip()}"
        for path in search.candidates(walk(workspace, deadline=deadline))
        for hit in search.hits(path)
        if own.search(hit.text) and trace.may_show(state, workspace.name(path))
    )
    return list(islice(found, _MOST_LINES))
