"""Which tools an agent is offered."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from graphcoder.config.markdown import BUILT_IN_AGENTS, AgentType
from graphcoder.graph.acting import mcp
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State
from graphcoder.tools.base import Tool
from graphcoder.tools.conversation import ASK_USER_QUESTION, EXIT_PLAN_MODE, TODO_WRITE, task_tool
from graphcoder.tools.registry import ALL_TOOLS, READING_TOOLS
from graphcoder.tools.schema import function_schema
from graphcoder.tools.search import SEARCH_CODE
from graphcoder.tools.shell import SANDBOXED_BASH
from graphcoder.tools.skill import skill_tool
from graphcoder.tools.web_search import web_search_tool


def tools_for(state: State) -> dict[str, Tool[Any]]:
    tools = READING_TOOLS if state["loop"]["role"] == "reviewer" else ALL_TOOLS
    policy = policy_of(state)
    offered = {tool.name: tool for tool in tools if not policy.deny.for_tool(tool.name)}
    # A rule against all reading covers search too, which shows the content of files.
    if policy.settings.search == "off" or policy.deny.for_tool("Read"):
        offered.pop(SEARCH_CODE.name, None)
    if policy.settings.sandbox and SANDBOXED_BASH.name in offered:
        offered[SANDBOXED_BASH.name] = SANDBOXED_BASH
    if state["loop"]["role"] != "reviewer":
        offered |= {t.name: t for t in _if_set_up(state) if not policy.deny.for_tool(t.name)}
    if state["loop"]["role"] == "executor":
        offered |= {t.name: t for t in _for_the_executor(state) if not policy.deny.for_tool(t.name)}
    if (names := state["loop"].get("tools")) is not None:
        offered = {name: tool for name, tool in offered.items() if _is_among(name, names)}
    return profile_of(state).tools(state["loop"]["role"], offered)


def agents_for(state: State) -> dict[str, AgentType]:
    return BUILT_IN_AGENTS | state["setup"].get("agents", {})


def _if_set_up(state: State) -> Iterator[Tool[Any]]:
    if search := web_search_tool(policy_of(state).settings):
        yield search
    if skills := state["setup"].get("skills"):
        yield skill_tool(skills)
    yield from mcp.tools(state)


def _for_the_executor(state: State) -> Iterator[Tool[Any]]:
    """A subagent has none of these, so it cannot start another."""
    yield task_tool(agents_for(state))
    yield TODO_WRITE
    if state["setup"].get("attended"):
        yield ASK_USER_QUESTION
    if policy_of(state).mode == "plan":
        yield EXIT_PLAN_MODE


def _is_among(name: str, patterns: list[str]) -> bool:
    # Whoever may start a command may also look after it.
    name = "Bash" if name in ("BashOutput", "KillShell") else name
    return any(
        fnmatchcase(name, pattern) or name.startswith(f"{pattern}__") for pattern in patterns
    )


def schemas_for(state: State) -> list[dict[str, Any]]:
    return [function_schema(tool) for tool in tools_for(state).values()]
