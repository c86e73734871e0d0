"""Which tools an agent is offered."""

from typing import Any

from graphcoder.graph.state import State
from graphcoder.tools.base import Tool
from graphcoder.tools.registry import ALL_TOOLS, READING_TOOLS
from graphcoder.tools.schema import function_schema


def tools_for(state: State) -> dict[str, Tool[Any]]:
    tools = READING_TOOLS if state["loop"]["role"] == "reviewer" else ALL_TOOLS
    return {tool.name: tool for tool in tools}


def schemas_for(state: State) -> list[dict[str, Any]]:
    return [function_schema(tool) for tool in tools_for(state).values()]
