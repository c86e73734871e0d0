"""Writes a request's tools, calls and results as plain messages, which any chat template takes.

A constrained request also has the JSON schema of one step: a call to a tool, or the answer.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from graphcoder.prompts import prompt
from graphcoder.text import NOTE, clip

FINISH = "finish"
THOUGHT = "thought"
"""The key in `response_metadata` of what a constrained reply began with."""
UP_FRONT = "up_front"
"""Marks a reply that stands for the reading of files before the model's first step."""
OPEN, CLOSE = "<tool_call>", "</tool_call>"
RESULT, RESULT_END = "<tool_response>", "</tool_response>"
TOOLS_HERE = "\n\nFolder: "
"""The tools go before the part of a system prompt that varies, where more of it is cached."""

_LONGEST_TASK = 300
_SHORT_TEXT = {"type": "string", "maxLength": 400}
_NEXT = f"If the task is done, call {FINISH}. If not, take the next step."
_FINISH = f"{FINISH}(answer): Answer the user. Call it as soon as the task is done."

Schema = dict[str, Any]


@dataclass(frozen=True)
class Menu:
    """The calls that a step may make. Unlike the tools, it may change without a cache miss."""

    withheld: frozenset[str] = frozenset()
    """Names of tools or of optional parameters, or FINISH."""
    choices: Mapping[tuple[str, str], Sequence[Any]] = field(default_factory=dict)
    """By tool and parameter, the only values that it may have. It must then be given."""
    verdicts: Sequence[str] = ()
    """If there are any, the answer's last line is one of them."""


def schema_of(tools: Sequence[Schema], menu: Menu) -> Schema:
    if menu.verdicts:
        return _record(thought=_SHORT_TEXT, verdict={"enum": list(menu.verdicts)})
    steps = {
        tool["function"]["name"]: _narrowed(tool["function"], menu)
        for tool in tools
        if tool["function"]["name"] not in menu.withheld
    }
    if FINISH not in menu.withheld or not steps:
        steps[FINISH] = _record(answer={"type": "string", "minLength": 1})
    return {
        "anyOf": [
            _record(thought=_SHORT_TEXT, name={"const": name}, arguments=arguments)
            for name, arguments in steps.items()
        ]
    }


def _narrowed(function: Schema, menu: Menu) -> Schema:
    parameters = function["parameters"]
    every = parameters.get("properties", {})
    properties = {name: part for name, part in every.items() if name not in menu.withheld}
    required = parameters.get("required", [])
    for (tool, name), values in menu.choices.items():
        if tool == function["name"] and name in properties and values:
            properties[name] = {"enum": list(values)}
            required = required if name in required else [*required, name]
    narrowed = {"properties": properties, "required": required}
    return parameters | narrowed if properties else {"type": "object"}


def _record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def plain_messages(
    messages: Sequence[BaseMessage], tools: Sequence[Schema], *, constrained: bool
) -> list[BaseMessage]:
    """Return the history as plain messages, with the tools described in the system prompt."""
    lines = [_signature(tool["function"]) for tool in tools] + [_FINISH] * constrained
    guide = prompt("constrained_calls" if constrained else "text_calls", tools="\n".join(lines))
    has_system = bool(messages) and isinstance(messages[0], SystemMessage)
    rules, mark, rest = (messages[0].text if has_system else "").partition(TOOLS_HERE)
    written: list[BaseMessage] = [SystemMessage(f"{rules}\n\n{guide}{mark}{rest}".strip())]
    results = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
    task = ""
    for message in messages[has_system:]:
        if message.response_metadata.get(UP_FRONT) and isinstance(message, AIMessage):
            written.append(_with_files(written.pop(), message, results))
        elif isinstance(message, AIMessage):
            written += _steps(message, results, task) if constrained else _tagged(message, results)
        elif not isinstance(message, ToolMessage):
            written.append(message)
            task = task if message.text.startswith(NOTE) else clip(message.text, _LONGEST_TASK)
    return written


def _with_files(
    task: BaseMessage, reads: AIMessage, results: dict[str, ToolMessage]
) -> BaseMessage:
    """Put files before the task, not in calls: after one, a small model makes more of its kind."""
    shown = ((call["args"]["file_path"], results[call["id"] or ""]) for call in reads.tool_calls)
    files = "".join(f"{name}:\n```\n{result.text}\n```\n\n" for name, result in shown)
    if isinstance(task.content, str):
        return HumanMessage(f"{files}Task: {task.content}")
    return HumanMessage([{"type": "text", "text": files}, *task.content])


def _steps(reply: AIMessage, results: dict[str, ToolMessage], task: str) -> Iterator[BaseMessage]:
    """Yield a reply and its results as constrained steps, each of which is one call."""
    thought = reply.response_metadata.get(THOUGHT)
    if not reply.tool_calls:
        yield _step(thought or "", FINISH, {"answer": reply.text})
    for call in reply.tool_calls:
        yield _step(thought or reply.text, call["name"], call["args"])
        # After an error, a small model thinks only of that, and forgets what it was for.
        has_failed = (result := results.get(call["id"] or "")) and result.status == "error"
        yield HumanMessage(f"{_result(call, results)}\n{f'Task: {task}' if has_failed else _NEXT}")


def _step(thought: str, name: str, arguments: dict[str, Any]) -> AIMessage:
    return AIMessage(_json({THOUGHT: thought, "name": name, "arguments": arguments}))


def _tagged(reply: AIMessage, results: dict[str, ToolMessage]) -> Iterator[BaseMessage]:
    calls = [_json({"name": call["name"], "arguments": call["args"]}) for call in reply.tool_calls]
    blocks = [reply.text.rstrip(), *(f"{OPEN}\n{call}\n{CLOSE}" for call in calls)]
    yield AIMessage("\n".join(filter(None, blocks)))
    if calls:
        yield HumanMessage("\n".join(_result(call, results) for call in reply.tool_calls))


def _result(call: ToolCall, results: dict[str, ToolMessage]) -> str:
    result = results.get(call["id"] or "")
    return f"{RESULT}\n{result.text if result else ''}\n{RESULT_END}"


def _signature(function: Schema) -> str:
    return f"{function['name']}({_fields(function['parameters'])}): {function['description']}"


def _fields(schema: Schema) -> str:
    required = schema.get("required", ())
    return ", ".join(
        f"{name}{'' if name in required else '?'}{_kind(part)}"
        for name, part in schema.get("properties", {}).items()
    )


def _kind(schema: Schema) -> str:
    """Return a parameter's type, or "" for a plain string, which most parameters are."""
    if "enum" in schema:
        kind = " | ".join(map(_json, schema["enum"]))
    elif "properties" in schema:
        kind = f"{{{_fields(schema)}}}"
    elif "items" in schema:
        kind = f"[{_kind(schema['items']).removeprefix(': ') or 'string'}]"
    else:
        kind = str(schema.get("type", "string")).removeprefix("string")
    note = f" /* {schema['description']} */" if schema.get("description") else ""
    return f": {kind}{note}" if kind else note


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
