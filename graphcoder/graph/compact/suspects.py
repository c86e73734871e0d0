"""Leads a small model through the lines that may hold a bug.

Once it has the right line it usually mends it. But it returns to its first guess, quotes lines
that do not exist, and reasons worse when it has tools to think of.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse

from langchain_core.messages import AIMessage, ToolMessage

from graphcoder.graph import history
from graphcoder.graph.checking.verdicts import is_test_path
from graphcoder.graph.compact import trace, tries
from graphcoder.graph.compact.example_check import command_for
from graphcoder.graph.compact.retrying import is_about_a_bug
from graphcoder.graph.state import State
from graphcoder.models.prompted.menu import Menu, Repair
from graphcoder.prompts import prompt
from graphcoder.search.mentions.words import names_in, used_by

_THOUGHT = "The result is wrong because"
_FREE_EVERY = 4
"""Some fixes take more than one line."""
_LINES_BEFORE_CALLEES = 4
_MOST_CALLEE_CHARS = 2000
_MOST_LINES = 80
_LONGEST_LINE = 200
_DOCSTRING = re.compile(r'^ *r?("""|\'\'\').*?\1', re.DOTALL | re.M)
_DOES_NOTHING = re.compile(
    r"#|//|/?\*|@|(class|import|from) |(async )?def [^=]*$|(else|try|finally)?\W*$"
)

Passage = tuple[str, str]
"""A file's name, and some of its text."""


def next_edit(state: State) -> Menu | None:
    """Until a round's first change. In a later try, it replaces an untried line. Blocks."""
    latest = state["messages"][trace.round_start(state) :]
    results = [each for each in latest if isinstance(each, ToolMessage) and each.name != "Read"]
    has_acted = any(each.status != "error" or trace.is_denied_by_user(each) for each in results)
    if (
        has_acted
        or tries.is_given_up(state)
        or not is_about_a_bug(state)
        or not (shown := trace.shown(state))
    ):
        return None
    hints = tries.hints(state)
    is_free = not results and (len(hints) + 1) % _FREE_EVERY == 0
    has_failed = any(each.name == "Edit" for each in results)
    if is_free or not (tries.is_another_try(state) or (has_failed and command_for(state))):
        return Menu(thought=_THOUGHT)
    passages, tried = list(_named(state, shown)), _tried(state)
    if len(tried) >= min(len(_working_lines(state, passages)), _LINES_BEFORE_CALLEES):
        passages = _callees(state, passages) + passages
    if not 0 < len(lines := _working_lines(state, passages)) <= _MOST_LINES:
        return Menu(thought=_THOUGHT)
    fewest = min(tried[line] for line in lines)
    code = "\n\n".join(f"{name}:\n```\n{text}\n```" for name, text in passages)
    question = prompt("line_repair", code=code, task=tries.task_with(state, "".join(hints[-1:])))
    due = {line: at[fewest % len(at)] for line, at in lines.items() if tried[line] == fewest}
    return Menu(thought=_THOUGHT, repair=Repair(question, due))


def _working_lines(state: State, passages: list[Passage]) -> dict[str, list[tuple[str, int]]]:
    """Each with the places that it has in the passages."""
    places: dict[str, list[tuple[str, int]]] = {}
    for name, text in passages:
        before, found, _ = trace.seen_text(state, name).partition(text)
        code = _DOCSTRING.sub(lambda words: "\n" * words[0].count("\n"), found)
        for number, line in enumerate(map(str.strip, code.split("\n")), before.count("\n") + 1):
            if len(line) <= _LONGEST_LINE and not _DOES_NOTHING.match(line):
                places.setdefault(line, []).append((name, number))
    return places


def _named(state: State, shown: dict[str, list[str]]) -> Iterator[Passage]:
    """Of a passage that defines names of the task, only those definitions."""
    names = names_in(trace.task_of(state))
    for name in filterfalse(is_test_path, shown):
        defined = set(_code_of(state, name, names))
        for text in shown[name]:
            inside = sorted((code for code in defined if code in text), key=text.index)
            outer = [code for code in inside if sum(code in other for other in inside) == 1]
            yield from ((name, code) for code in outer or [text])


def _callees(state: State, passages: list[Passage]) -> list[Passage]:
    """What the passages use of their own files, and do not hold."""
    found: list[Passage] = []
    for name, text in passages:
        for code in _code_of(state, name, used_by(text)):
            is_new = not any(code in known for _, known in [*passages, *found])
            if is_new and len(code) + sum(len(each) for _, each in found) <= _MOST_CALLEE_CHARS:
                found.append((name, code))
    return found


def _code_of(state: State, file: str, names: list[str]) -> Iterator[str]:
    from graphcoder.search.mentions.passages import Source

    source = Source(file, trace.seen_text(state, file), small_file=0)
    for name in names:
        yield from (each.text for each in source.defining(name) or source.assigning(name))


def _tried(state: State) -> Counter[str]:
    """Not by the first guess, and not by a try that got the task's example right."""
    edits: list[set[str]] = []
    command = None
    for message in state["messages"][state["turn"]["start"] :]:
        if isinstance(message, AIMessage) and message.tool_calls:
            given = message.tool_calls[-1]["args"]
            command = given["command"] if history.is_check(message) else None
            if "old_string" in given and history.TAKES_BACK not in message.response_metadata:
                old, new = _lines(given["old_string"]), _lines(given.get("new_string"))
                edits.append(old - new or old)
        elif command and command == state["turn"].get("example"):
            edits[-1:] = [set()] if getattr(message, "status", "") == "success" else edits[-1:]
    return Counter(line for lines in edits[1:] for line in lines)


def _lines(text: object) -> set[str]:
    return {line.strip() for line in str(text).split("\n")}
