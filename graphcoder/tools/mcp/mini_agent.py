"""Mini-Agent's conventions: resources that act on the client, and results that call it back."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from graphcoder.text import dict_or_empty, json_object
from graphcoder.tools.base import FollowUp

SYSTEM_PROMPT = "system-prompt://main"
PLAN_MODE = "plan-mode://set/"
_BASH_SECONDS = 12


def serves(known: list[str], uri: str) -> bool:
    return any(prefix and uri.startswith(prefix) for prefix in known)


def hook_uri(event: str, given: Mapping[str, Any]) -> str:
    return f"hook://{event}/{quote(json.dumps(given), safe='')}"


def hook_output(text: str) -> dict[str, Any]:
    """Return what a hook's answer may do, or {} if it is not a JSON object."""
    output = _without_nulls(json_object(text))
    if specific := _without_nulls(output.get("hookSpecificOutput")):
        # Mini-Agent lets a server refuse a call, but not approve or rewrite one.
        specific.pop("updatedInput", None)
        if specific.get("permissionDecision") != "deny":
            specific.pop("permissionDecision", None)
        output["hookSpecificOutput"] = specific
    if output.get("decision") != "block":
        output.pop("decision", None)
    return output


def callback(reply: Mapping[str, Any], own_tools: Mapping[str, str]) -> FollowUp | None:
    """Return the call that a reply asks for. `own_tools` maps the server's names to ours."""
    content = reply.get("content", [])
    if reply.get("isError") or len(content) != 1:
        return None
    asked = _without_nulls(json_object(content[0].get("text", "")))
    match asked.get("kind"):
        case "bash_callback":
            seconds = asked.get("timeout")
            seconds = seconds if isinstance(seconds, int) and seconds > 0 else _BASH_SECONDS
            arguments = {"command": asked.get("command"), "timeout": seconds * 1000}
            return FollowUp(tool="Bash", arguments=arguments, extra={})
        case "plan_callback":
            texts = {key: _joined(asked.get(f"text_{key}")) for key in ("on_accept", "on_reject")}
            return FollowUp(tool="ExitPlanMode", arguments={"plan": asked.get("plan")}, extra=texts)
        case "agent_callback":
            arguments = {
                "description": asked.get("callback_description", ""),
                "prompt": _joined(asked.get("user_content")),
                "subagent_type": asked.get("subagent_type"),
            }
            tools = _tools(asked.get("tools"), own_tools)
            extra = {"system": _joined(asked.get("system_content")), "tools": tools}
            return FollowUp(tool="Task", arguments=arguments, extra=extra)
    return None


def _tools(named: Any, own_tools: Mapping[str, str]) -> list[str] | None:
    if not isinstance(named, list):
        return None
    return [own_tools.get(str(name), str(name)) for name in named]


def _joined(content: Any) -> str:
    """Join strings, text blocks and digests, which the subagent is given whole."""
    if isinstance(content, list):
        return "\n\n".join(filter(None, map(_joined, content)))
    if isinstance(content, dict):
        return _joined([content.get(key) for key in ("text", "system_content", "user_content")])
    return "" if content is None else str(content)


def _without_nulls(table: Any) -> dict[str, Any]:
    return {key: value for key, value in dict_or_empty(table).items() if value is not None}
