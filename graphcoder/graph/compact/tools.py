"""The core tools, in few words and with only the parameters that a small model uses well."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphcoder.tools.base import Tool
from graphcoder.tools.conversation import EXIT_PLAN_MODE

_TYPES = {"offset": "integer", "line": "integer", "replace_all": "boolean"}
# A description, the required parameters and the optional ones.
_CORE = {
    "Read": ("Show a file, from line offset on.", ["file_path"], ["offset"]),
    "Grep": ("Search all files for a regular expression.", ["pattern"], []),
    "Edit": (
        "Replace exact text in a file.",
        ["file_path", "old_string", "new_string"],
        ["replace_all", "line"],
    ),
    "Write": ("Create a file, or add one function to a file.", ["file_path", "content"], []),
    "Bash": ("Run a shell command.", ["command"], []),
}


def core_of(tools: Mapping[str, Tool[Any]]) -> dict[str, Tool[Any]]:
    """A call may still give the parameters that are left out."""
    core = {
        name: replace(tools[name], description=text, parameters=_schema(required, optional))
        for name, (text, required, optional) in _CORE.items()
        if name in tools
    }
    return core | {name: tool for name, tool in tools.items() if name == EXIT_PLAN_MODE.name}


def _schema(required: list[str], optional: list[str]) -> dict[str, Any]:
    properties = {name: {"type": _TYPES.get(name, "string")} for name in required + optional}
    return {"type": "object", "properties": properties, "required": required}
