"""A tool's arguments: their schema for the model, and the check of what it sends."""

from functools import cache
from typing import Any

from pydantic import ValidationError

from graphcoder.errors import ActionError
from graphcoder.tools.base import ArgumentsT, Tool

# Every provider accepts these keywords. The rest cost tokens, and validation enforces them anyway.
_KEYWORDS = ("type", "description", "enum", "required")


def function_schema(tool: Tool[Any]) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": _parameters(tool)}
    return {"type": "function", "function": function}


def parse_arguments(tool: Tool[ArgumentsT], arguments: dict[str, Any]) -> ArgumentsT:
    try:
        return tool.arguments.model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        names = ", ".join(_parameters(tool).get("properties", ()))
        raise ActionError(f"Wrong arguments ({problems}). {tool.name} takes: {names}.") from error


def _parameters(tool: Tool[Any]) -> dict[str, Any]:
    return _derived(tool) if tool.parameters is None else tool.parameters


@cache
def _derived(tool: Tool[Any]) -> dict[str, Any]:
    schema = tool.arguments.model_json_schema(by_alias=True)
    return _plain(schema, schema.get("$defs", {}))


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references, and write an optional field as its type."""
    if "anyOf" in schema:
        schema = next(part for part in schema["anyOf"] if part.get("type") != "null") | schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    plain = {keyword: schema[keyword] for keyword in _KEYWORDS if keyword in schema}
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        plain.pop("description", None)
        plain["properties"] = {
            name: _plain(part, definitions) for name, part in schema["properties"].items()
        }
    return plain
