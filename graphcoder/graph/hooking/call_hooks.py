"""The hooks before and after a tool call."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import ToolCall

from graphcoder.config.settings import HookEvent
from graphcoder.errors import ActionError
from graphcoder.events import Notice
from graphcoder.graph.acting.calls import Prepared, arguments_of, call_key, caller, place_of
from graphcoder.graph.control import Cancelled, emit
from graphcoder.graph.hooking import hooks
from graphcoder.graph.state import Ruling, State, stopped
from graphcoder.policy.hooks import HookResult, matches_condition
from graphcoder.tools.base import ToolResult

_AFTER: dict[bool, HookEvent] = {True: "PostToolUse", False: "PostToolUseFailure"}
_PATH_KEYS = ("file_path", "notebook_path", "path")


async def before(state: State, call: ToolCall, prepared: Prepared) -> Ruling | None:
    """None if no hook is about this call. Raises Cancelled."""
    rulings = state["loop"].get("rulings")
    if rulings and (known := rulings.get(call_key(state, call))):
        return known
    if not hooks.listens(state, "PreToolUse", prepared.tool.name, prepared.alias):
        return None
    heard = await _hear(state, "PreToolUse", call, prepared, {})
    if heard.stop:
        return Ruling(verdict="deny", reason=heard.stop, context="", stops=True)
    ruling = Ruling(verdict=heard.verdict, reason=heard.reason, context=heard.context)
    if heard.updated_input is None or heard.blocks:
        return ruling
    if caller(state) != "check":
        ruling["arguments"] = heard.updated_input
        return ruling
    # Another command's success would be reported as this check's.
    emit(Notice(text="A hook cannot rewrite a check, so its updatedInput is ignored."))
    if heard.verdict == "allow":
        ruling["verdict"] = None
    return ruling


def rulings_on(state: State, call: ToolCall, rulings: dict[str, Ruling]) -> dict[str, Ruling]:
    """Those of all its hops, if it has been sent on."""
    place = f"{place_of(state, call)}:"
    return {key: ruling for key, ruling in rulings.items() if f"{key}:".startswith(place)}


def follows(state: State, prepared: Prepared) -> bool:
    """Whether a hook may run after this call."""
    names = (prepared.tool.name, prepared.alias)
    is_heard = any(hooks.listens(state, event, *names) for event in _AFTER.values())
    return is_heard and caller(state) != "check"


async def after(
    state: State, call: ToolCall, prepared: Prepared, result: ToolResult
) -> tuple[ToolResult, State]:
    """The result with all that hooks add to it, and the update if one ends the turn."""
    if result.follow_up or caller(state) == "check":
        return result, {}
    heard, event = HookResult(), _AFTER[result.ok]
    if hooks.listens(state, event, prepared.tool.name, prepared.alias):
        try:
            heard = await _hear(state, event, call, prepared, _outcome(prepared, result))
        except (Cancelled, ActionError):
            return result, {}
    rulings = rulings_on(state, call, state["loop"].get("rulings", {})).values()
    objection = heard.reason if heard.blocks else ""
    said = [*dict.fromkeys(ruling["context"] for ruling in rulings), objection, heard.context]
    content = result.content if heard.updated_output is None else heard.updated_output
    content = "\n\n".join([content, *(f"A hook says: {text}" for text in said if text)])
    return replace(result, content=content), stopping(heard.stop) if heard.stop else {}


def stopping(reason: str) -> State:
    return {"loop": stopped("cancelled", f"A hook stopped the turn: {reason}")}


async def _hear(
    state: State, event: HookEvent, call: ToolCall, prepared: Prepared, more: dict[str, Any]
) -> HookResult:
    name = prepared.tool.name
    given = await asyncio.to_thread(_tool_input, prepared, arguments_of(state, call))
    fields = {"tool_name": name, "tool_input": given, "tool_use_id": call["id"]} | more
    if "tool_response" in more and "file_path" in given:
        fields["tool_response"] = more["tool_response"] | {"filePath": given["file_path"]}
    root = Path(state["setup"]["workspace"])
    holds = partial(
        matches_condition, root=root, tool=name, access=prepared.access, arguments=given
    )
    return await hooks.hear(state, hooks.Occasion(event, name, fields, holds, prepared.alias))


def _tool_input(prepared: Prepared, raw: dict[str, Any]) -> dict[str, Any]:
    """As the tool has understood it, with the path that it will really use."""
    if prepared.tool.parameters is not None:
        return prepared.tool.restore(raw) if prepared.tool.restore else raw
    given: dict[str, Any] = raw | prepared.arguments.model_dump(
        mode="json", by_alias=True, exclude_unset=True
    )
    if prepared.access.kind in ("read", "write"):
        locate = prepared.context.workspace.locate
        paths = {key: given[key] for key in _PATH_KEYS if isinstance(given.get(key), str)}
        given |= {key: str(locate(path or ".")) for key, path in paths.items()}
    return given


def _outcome(prepared: Prepared, result: ToolResult) -> dict[str, Any]:
    if not result.ok:
        return {"error": result.content, "is_interrupt": False}
    if prepared.access.kind != "run":
        return {"tool_response": {"success": True, "content": result.content}}
    stdout, _, stderr = f"\n{result.content}".partition("\n[stderr]\n")
    return {"tool_response": {"stdout": stdout[1:], "stderr": stderr, "interrupted": False}}
