"""Turns a call in the last reply into something that can be judged and run."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall

from graphcoder.errors import ActionError
from graphcoder.graph.control import thread_id
from graphcoder.graph.history import ends_with_check, last_exchange
from graphcoder.graph.request import seen
from graphcoder.graph.setup import settings_of, workspace_of
from graphcoder.graph.size import chars_for
from graphcoder.graph.state import State
from graphcoder.graph.toolbox import tools_for
from graphcoder.models.reply import call_problems
from graphcoder.policy.access import Access
from graphcoder.text import clip
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.schema import parse_arguments

_RESULT_SHARE = 0.2
"""One result takes at most this share of the window."""
_LONGEST_RESULT = 50_000


@dataclass(frozen=True)
class Prepared:
    tool: Tool[Any]
    arguments: Any
    access: Access
    context: ToolContext

    async def preview(self) -> str:
        """What a person is asked to approve. Raises ActionError if the call would fail."""
        if self.tool.preview is None:
            return self.access.target
        return await self.tool.preview(self.arguments, self.context)

    async def run(self) -> ToolResult:
        try:
            return await self.tool.run(self.arguments, self.context)
        except (ActionError, OSError) as error:
            return ToolResult(str(error), ok=False)


def prepare(state: State, call: ToolCall) -> Prepared:
    """Raises ActionError for a call that must not run as it stands."""
    reply, _ = last_exchange(state["messages"])
    if reply and (problem := call_problems(reply).get(call["id"] or "")):
        raise ActionError(problem)
    tools = tools_for(state)
    if (tool := tools.get(call["name"])) is None:
        name = clip(call["name"], 80)
        raise ActionError(f"There is no tool {name!r}. The tools are: {', '.join(tools)}.")
    arguments = parse_arguments(tool, call["args"])
    context = ToolContext(
        workspace=workspace_of(state),
        thread=thread_id(),
        seen=partial(seen, state["messages"], state["view"]),
        max_chars=min(chars_for(state, _RESULT_SHARE), _LONGEST_RESULT),
        passed_variables=settings_of(state).pass_env,
    )
    return Prepared(tool, arguments, tool.access(arguments), context)


def caller(state: State) -> str:
    return "check" if ends_with_check(state["messages"]) else state["loop"]["role"]
