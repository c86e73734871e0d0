"""Follows a plain reply as it streams, and makes of it the reply that native calls would give.

In text, a call starts a line, outside any code block. Anything else is a quotation, and so is a
call that the model has only copied from a tool's result or from the user's side.
"""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolCall, ToolMessage
from pydantic_core import from_json

from graphcoder.models.prompted.render import FINISH, THOUGHT, Schema
from graphcoder.models.reply import (
    CUT_OFF,
    PROBLEMS,
    ArgumentsError,
    CutOffError,
    Listener,
    Reply,
    parse_arguments,
)
from graphcoder.text import storable

_SHORT = 4000
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)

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


class TextReader:
    """Reads calls that the model writes in its text, and passes the words on as they come."""

    def __init__(
        self, listener: Listener, messages: Sequence[BaseMessage], tools: Sequence[Schema]
    ) -> None:
        self._listener = listener
        # The user's side has attached files and the output of failed checks.
        self._shown = [each for each in messages if isinstance(each, ToolMessage | HumanMessage)]
        self._tools = {tool["function"]["name"] for tool in tools}
        self._text = self._said = ""
        self._looked_at = 0

    def text(self, chunk: str) -> None:
        self._text += chunk
        # Looking at all of a long reply for every chunk would take quadratic time.
        if len(self._text) < _SHORT or len(self._text) > 1.02 * self._looked_at:
            self._looked_at = len(self._text)
            self._look()

    def finished(self, reply: Reply) -> Reply:
        words, calls = _split_calls(reply.message.text, self._tools, self._is_quoted)
        return self._with(reply, words, calls)

    def _look(self) -> None:
        self._say(self._text[: _length_of_words(self._text)])

    def _say(self, words: str) -> None:
        if len(words) > len(self._said) and words.startswith(self._said):
            self._listener.text(words[len(self._said) :])
            self._said = words

    def _is_quoted(self, call: WrittenCall) -> bool:
        texts = (_LINE_NUMBER.sub("", message.text) for message in self._shown)
        quoted = (each for text in texts for each in _calls_in(text))
        return not call.problem and call in quoted

    def _with(self, reply: Reply, words: str, calls: list[WrittenCall], **kept: str) -> Reply:
        self._say(words)
        ids = [uuid.uuid4().hex[:9] for _ in calls]
        made = [
            ToolCall(name=storable(call.name), args=call.arguments, id=own, type="tool_call")
            for own, call in zip(ids, calls, strict=True)
        ]
        problems = {own: call.problem for own, call in zip(ids, calls, strict=True) if call.problem}
        message = reply.message
        metadata: dict[str, Any] = message.response_metadata | kept
        metadata[PROBLEMS] = metadata[PROBLEMS] | problems
        # A server may have found calls of its own in the text.
        changes = {"tool_calls": message.tool_calls + made, "response_metadata": metadata}
        return replace(reply, message=message.model_copy(update=changes | {"content": words}))


class StepReader(TextReader):
    """Reads a reply under `schema_of`. If the server ignored the schema, it is read as text."""

    _thought = ""
    _is_announced = False

    def finished(self, reply: Reply) -> Reply:
        text = reply.message.text
        if not text.lstrip().startswith("{") or not (step := _partial_step(text)):
            return super().finished(reply)
        thought = _field(step, THOUGHT)
        if "verdict" in step:
            return self._with(reply, f"{thought}\n{_field(step, 'verdict')}", [])
        if step.get("name", FINISH) == FINISH:
            return self._with(reply, _answer(step), [], thought=thought)
        try:
            call = _call_of(json.loads(text, strict=False))
        except (ValueError, RecursionError):
            call = WrittenCall(_field(step, "name"), {}, CUT_OFF)
        return self._with(reply, "", [call], thought=thought)

    def _look(self) -> None:
        step = _partial_step(self._text)
        if len(thought := _field(step, THOUGHT)) > len(self._thought):
            self._listener.reasoning(thought[len(self._thought) :])
            self._thought = thought
        if step.get("name") == FINISH:
            self._say(_answer(step))
        elif "arguments" in step and not self._is_announced:
            self._listener.calling(_field(step, "name"))
            self._is_announced = True


def _partial_step(text: str) -> dict[str, Any]:
    """Parse part of a step, to show progress or name a cut-off call. Nothing runs from it."""
    try:
        step = from_json(storable(text), allow_partial="trailing-strings")
    except ValueError:
        return {}
    return step if isinstance(step, dict) and step.keys() & {THOUGHT, "name"} else {}


def _answer(step: dict[str, Any]) -> str:
    return _field(step.get("arguments"), "answer")


def _field(data: Any, name: str) -> str:
    value = data.get(name) if isinstance(data, dict) else None
    return storable(value) if isinstance(value, str) else ""


def _split_calls(
    text: str, tools: Collection[str], is_quoted: Callable[[WrittenCall], bool]
) -> tuple[str, list[WrittenCall]]:
    """Return the words before the calls, and the calls. What follows was written blind."""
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


def _calls_in(text: str) -> Iterator[WrittenCall]:
    """Yield whatever has the form of a call, wherever it stands."""
    for name in _NAME.finditer(text):
        # A failure costs as much as the text is long, so each gets only a piece.
        with suppress(ValueError, RecursionError):
            yield _call_of(
                _DECODER.raw_decode(text[name.start() : name.start() + _LONGEST_QUOTE])[0]
            )


def _length_of_words(text: str) -> int:
    """Return how much of an unfinished reply is certainly words."""
    for start in _line_starts(text):
        head = text[start : start + 16].lstrip(" ")
        if head.startswith(("<", "[T")) or (not text[:start].strip() and head[:1] in "[{"):
            return len(text[:start].rstrip())
    return len(text.rstrip().removesuffix("["))


def _line_starts(text: str) -> Iterator[int]:
    """Yield the starts of the lines that are outside code blocks, and after any reasoning."""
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
    return _call_of(data), end


def _call_of(data: Any) -> WrittenCall:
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
        if not (is_closed and isinstance(error, CutOffError)):
            return str(error)
    return _NO_ARGUMENTS
