"""The JSON schema of one step: a call to one of the tools on offer, or the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FINISH = "finish"
_LONGEST_THOUGHT = 400

Schema = dict[str, Any]


@dataclass(frozen=True)
class Menu:
    """What makes sense at this step. Unlike the tools, it may change without a cache miss."""

    withheld: frozenset[str] = frozenset()
    """Names of tools, or FINISH."""
    choices: Mapping[tuple[str, str], Sequence[str]] = field(default_factory=dict)
    """By tool and parameter, the only values that it may have."""
    verdicts: Sequence[str] = ()
    """If there are any, the answer's last line is one of them."""


def schema_of(tools: Sequence[Schema], menu: Menu) -> Schema:
    if menu.verdicts:
        return _record(thought=_thought(), verdict={"enum": list(menu.verdicts)})
    steps = {
        tool["function"]["name"]: _narrowed(tool["function"], menu)
        for tool in tools
        if tool["function"]["name"] not in menu.withheld
    }
    if FINISH not in menu.withheld or not steps:
        steps[FINISH] = _record(answer={"type": "string", "minLength": 1})
    return {
        "anyOf": [
            _record(thought=_thought(), name={"const": name}, arguments=arguments)
            for name, arguments in steps.items()
        ]
    }


def _narrowed(function: Schema, menu: Menu) -> Schema:
    parameters = function["parameters"]
    properties = dict(parameters.get("properties", {}))
    for (tool, name), values in menu.choices.items():
        if tool == function["name"] and name in properties and values:
            properties[name] = {"enum": list(values)}
    return {**parameters, "properties": properties} if properties else {"type": "object"}


def _thought() -> Schema:
    return {"type": "string", "maxLength": _LONGEST_THOUGHT}


def _record(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
