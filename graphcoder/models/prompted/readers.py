"""Follows a plain reply as it streams, and makes of it the reply that native calls would give."""

import json
import re
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolCall, ToolMessage
from pydantic_core import from_json

from graphcoder.models.prompted import tagged
from graphcoder.models.prompted.menu import FINISH, Schema
from graphcoder.models.prompted.tagged import WrittenCall
from graphcoder.models.prompted.writing import THOUGHT
from graphcoder.models.reply import CUT_OFF, PROBLEMS, Listener, Reply
from graphcoder.text import storable

_SHORT = 4000
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)


class TextReader(Listener):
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

    def reasoning(self, chunk: str) -> None:
        self._listener.reasoning(chunk)

    def notice(self, text: str) -> None:
        self._listener.notice(text)

    def progress(self, stage: str, done: int, total: int) -> None:
        self._listener.progress(stage, done, total)

    def finished(self, reply: Reply) -> Reply:
        words, calls = tagged.split(reply.message.text, self._tools, self._is_quoted)
        return self._with(reply, words, calls)

    def _look(self) -> None:
        self._say(self._text[: tagged.settled(self._text)])

    def _say(self, words: str) -> None:
        if len(words) > len(self._said) and words.startswith(self._said):
            self._listener.text(words[len(self._said) :])
            self._said = words

    def _is_quoted(self, call: WrittenCall) -> bool:
        texts = (_LINE_NUMBER.sub("", message.text) for message in self._shown)
        quoted = (each for text in texts for each in tagged.calls_in(text))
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
    """For a reply under `menu.schema_of`. If the server ignored the schema, it is read as text."""

    _thought = ""
    _is_announced = False

    def finished(self, reply: Reply) -> Reply:
        text = reply.message.text
        if not text.lstrip().startswith("{") or not (step := _so_far(text)):
            return super().finished(reply)
        thought = _field(step, THOUGHT)
        if "verdict" in step:
            return self._with(reply, f"{thought}\n{_field(step, 'verdict')}", [])
        if step.get("name", FINISH) == FINISH:
            return self._with(reply, _answer(step), [], thought=thought)
        try:
            call = tagged.call_of(json.loads(text, strict=False))
        except (ValueError, RecursionError):
            call = WrittenCall(_field(step, "name"), {}, CUT_OFF)
        return self._with(reply, "", [call], thought=thought)

    def _look(self) -> None:
        step = _so_far(self._text)
        if len(thought := _field(step, THOUGHT)) > len(self._thought):
            self._listener.reasoning(thought[len(self._thought) :])
            self._thought = thought
        if step.get("name") == FINISH:
            self._say(_answer(step))
        elif "arguments" in step and not self._is_announced:
            self._listener.calling(_field(step, "name"))
            self._is_announced = True


def _so_far(text: str) -> dict[str, Any]:
    """Part of a reply shows progress, and tells which call was cut off. Nothing runs from one."""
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
