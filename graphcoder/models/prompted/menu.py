"""The JSON schema of one step: a call to one of the tools on offer, or the answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FINISH = "finish"
ANY_CHAR = r'([^"\\\x00-\x1f]|[\\]["\\nrt])'
"""llama.cpp holds a pattern against a string as JSON writes it, with its escapes."""
_LONGEST_THOUGHT = 400
_PLAIN = re.compile(r"^[\w :=#/,<>!@(-]*", re.ASCII)
"""What means itself in JSON, and but for the bracket in a pattern."""

Schema = dict[str, Any]


@dataclass(frozen=True)
class Repair:
    """A question that stands in for the conversation. Its answer becomes an Edit of one line."""

    question: str
    lines: Mapping[str, tuple[str, int]]
    """Those to choose from, each with its file and number."""


@dataclass(frozen=True)
class Menu:
    """What makes sense at this step. Unlike the tools, it may change without a cache miss."""

    withheld: frozenset[str] = frozenset()
    """Names of tools or of optional parameters, or FINISH."""
    choices: Mapping[tuple[str, str], Sequence[Any]] = field(default_factory=dict)
    """By tool and parameter, the only values that it may have. It must then be given."""
    starts: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By tool and parameter, the text that it begins with."""
    thought: str = ""
    """The words that the thought begins with."""
    repair: Repair | None = None
    verdicts: Sequence[str] = ()
    """If there are any, the answer's last line is one of them."""


def schema_of(tools: Sequence[Schema], menu: Menu) -> Schema:
    if menu.verdicts:
        return _record(thought=_thought(""), verdict={"enum": list(menu.verdicts)})
    if menu.repair:
        wrong, fixed = {"enum": list(menu.repair.lines)}, {"type": "string"}
        return _record(thought=_thought(menu.thought), wrong_line=wrong, fixed_line=fixed)
    steps = {
        tool["function"]["name"]: _narrowed(tool["function"], menu)
        for tool in tools
        if tool["function"]["name"] not in menu.withheld
    }
    if FINISH not in menu.withheld or not steps:
        steps[FINISH] = _record(answer={"type": "string", "minLength": 1})
    return {
        "anyOf": [
            _record(thought=_thought(menu.thought), name={"const": name}, arguments=arguments)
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
    for (tool, name), start in menu.starts.items():
        if tool == function["name"] and name in properties:
            properties[name] = _beginning(start, "*")
    narrowed = {"properties": properties, "required": required}
    return parameters | narrowed if properties else {"type": "object"}


def _beginning(start: str, repeats: str) -> Schema:
    plain = _PLAIN.findall(start)[0].replace("(", "[(]")
    return {"type": "string", "pattern": f"^{plain}{ANY_CHAR}{repeats}$"}


def _thought(start: str) -> Schema:
    if start:
        return _beginning(start, f"{{1,{_LONGEST_THOUGHT}}}")
    return {"type": "string", "maxLength": _LONGEST_THOUGHT}


def _record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
