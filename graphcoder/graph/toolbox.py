"""Which tools an agent is offered."""

from typing import Any

from graphcoder.graph.setup import policy_of
from graphcoder.graph.state import State
from graphcoder.tools.base import Tool
from graphcoder.tools.registry import ALL_TOOLS, READING_TOOLS
from graphcoder.tools.schema import function_schema
from graphcoder.tools.search import SEARCH_CODE
from graphcoder.tools.shell import SANDBOXED_BASH


def tools_for(state: State) -> dict[str, Tool[Any]]:
    tools = READING_TOOLS if state["loop"]["role"] == "reviewer" else ALL_TOOLS
    policy = policy_of(state)
    offered = {tool.name: tool for tool in tools if not policy.deny.for_tool(tool.name)}
    # A rule against all reading covers search too, which shows the content of files.
    if policy.settings.search == "off" or policy.deny.for_tool("Read"):
        offered.pop(SEARCH_CODE.name, None)
    if policy.settings.sandbox and SANDBOXED_BASH.name in offered:
        offered[SANDBOXED_BASH.name] = SANDBOXED_BASH
    return offered


def schemas_for(state: State) -> list[dict[str, Any]]:
    return [function_schema(tool) for tool in tools_for(state).values()]
