"""The JSON schema of one step: a call to one of the tools on offer, or the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

FINISH = "finish"
_THOUGHT = {"type": "string", "maxLength": 400}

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
        return _record(thought=_THOUGHT, verdict={"enum": list(menu.verdicts)})
    steps = {
        tool["function"]["name"]: _narrowed(tool["function"], menu)
        for tool in tools
        if tool["function"]["name"] not in menu.withheld
    }
    if FINISH not in menu.withheld or not steps:
        steps[FINISH] = _record(answer={"type": "string", "minLength": 1})
    return {
        "anyOf": [
            _record(thought=_THOUGHT, name={"const": name}, arguments=arguments)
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
