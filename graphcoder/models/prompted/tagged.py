"""Finds the calls in a reply's text.

A call starts a line, outside any code block. Anything else is a quotation, and so is a call that
the model has only copied from a tool's result or from the user's side.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from graphcoder.models.reply import CUT_OFF, ArgumentsError, parse_arguments

_TAG = r"(?:tool_calls?|function_calls?|function|tool_use|tool|call)"
_START = re.compile(rf' ?(?P<tag><{_TAG}>\s*|\[TOOL_CALLS\]\s*)?\[?\s*(?=\{{\s*"name"\s*:)')
_OPEN = re.compile(r" ?<tool_call>\s*(?=[{\[])")
_BETWEEN = re.compile(rf"(?:\s|[,\]]|</{_TAG}>)*")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_NAME = re.compile(r'\{\s*"name"\s*:\s*"([^"\\]{1,64})"')
# Small models put real line breaks into strings, which can mean only one thing.
_DECODER = json.JSONDecoder(strict=False)
_LONGEST_QUOTE = 50_000
_NO_ARGUMENTS = 'This call did not run. Write it as {"name": "…", "arguments": {…}}.'


@dataclass(frozen=True)
class WrittenCall:
    name: str
    arguments: dict[str, Any]
    problem: str = ""
    """Why it must not run."""


def split(
    text: str, tools: Collection[str], is_quoted: Callable[[WrittenCall], bool]
) -> tuple[str, list[WrittenCall]]:
    """The words before the calls, and the calls. What follows them was written blind."""
    starts = list(_line_starts(text))
    # Where the chat template opens the reasoning, the reply has only its end.
    skipped = next((start for start in starts if text.startswith("</think>", start)), 0)
    for start in starts:
        if start < skipped:
            continue
        calls, skipped = _calls_at(text, start)
        is_tagged = text[start:].lstrip(" ").startswith(("<", "[TOOL"))
        # Without a tag, only a reply that is nothing but calls to real tools counts.
        is_alone = not (text[:start].strip() or text[skipped:].strip())
        if not (is_tagged or (is_alone and all(call.name in tools for call in calls))):
            continue
        if calls and not any(map(is_quoted, calls)):
            return text[:start].rstrip(), calls
    return text, []


def calls_in(text: str) -> Iterator[WrittenCall]:
    """Whatever has the form of a call, wherever it stands."""
    for name in _NAME.finditer(text):
        # A failure costs as much as the text is long, so each gets only a piece.
        with suppress(ValueError, RecursionError):
            yield call_of(
                _DECODER.raw_decode(text[name.start() : name.start() + _LONGEST_QUOTE])[0]
            )


def settled(text: str) -> int:
    """How much of an unfinished reply is certainly words."""
    for start in _line_starts(text):
        head = text[start : start + 16].lstrip(" ")
        if head.startswith(("<", "[T")) or (not text[:start].strip() and head[:1] in "[{"):
            return len(text[:start].rstrip())
    return len(text.rstrip().removesuffix("["))


def _line_starts(text: str) -> Iterator[int]:
    """Those outside code blocks, and after any reasoning."""
    fence, start = "", 0
    if text.lstrip().startswith("<think>"):
        start = text.index("</think>") + len("</think>") if "</think>" in text else len(text)
    for line in text[start:].split("\n"):
        mark = _FENCE.fullmatch(line)
        if fence:
            fence = "" if mark and mark[1].startswith(fence) and not mark[2].strip() else fence
        elif mark and "`" not in mark[2]:
            fence = mark[1]
        elif line.strip():
            yield start
        start += len(line) + 1


def _calls_at(text: str, at: int) -> tuple[list[WrittenCall], int]:
    calls: list[WrittenCall] = []
    while begun := _START.match(text, at) or _OPEN.match(text, at):
        call, at = _call_at(text, begun.end())
        calls.append(call)
        at = between.end() if (between := _BETWEEN.match(text, at)) else at
    return calls, at


def _call_at(text: str, at: int) -> tuple[WrittenCall, int]:
    name = found[1] if (found := _NAME.match(text, at)) else "unnamed"
    try:
        data, end = _DECODER.raw_decode(text, at)
    except (ValueError, RecursionError):
        raw, closed, _ = text[at:].partition("</tool_call>")
        return WrittenCall(name, {}, _fault(raw, bool(closed))), at + len(raw)
    return call_of(data), end


def call_of(data: Any) -> WrittenCall:
    fields = data if isinstance(data, dict) else {}
    name, given = str(fields.get("name") or "unnamed"), fields.get("arguments")
    given = fields.get("parameters") if given is None else given
    if given is None:
        return WrittenCall(name, {}, "" if set(fields) == {"name"} else _NO_ARGUMENTS)
    try:
        raw = given if isinstance(given, str) else json.dumps(given)
        return WrittenCall(name, parse_arguments(raw))
    except ArgumentsError as error:
        return WrittenCall(name, {}, str(error))


def _fault(raw: str, is_closed: bool) -> str:
    try:
        parse_arguments(raw)
    except ArgumentsError as error:
        if str(error) != CUT_OFF or not is_closed:
            return str(error)
    return _NO_ARGUMENTS
