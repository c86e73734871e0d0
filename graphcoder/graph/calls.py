"""Turns a call in the last reply into something that can be judged and run."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import ToolCall

from graphcoder.errors import ActionError
from graphcoder.graph.control import thread_id
from graphcoder.graph.history import ends_with_check, last_exchange
from graphcoder.graph.request import seen
from graphcoder.graph.searching import search
from graphcoder.graph.setup import policy_of, sandbox_of
from graphcoder.graph.size import chars_for
from graphcoder.graph.state import State, Ticket
from graphcoder.graph.toolbox import tools_for
from graphcoder.models.reply import call_problems
from graphcoder.policy.access import Access
from graphcoder.policy.gate import Decision, decide
from graphcoder.policy.policy import Policy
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

    async def judge(self, policy: Policy, *, yes: bool) -> Decision:
        """Raises ActionError for a path that is unusable."""
        given = self.arguments.model_dump(by_alias=True)
        return await asyncio.to_thread(decide, policy, self.tool.name, self.access, given, yes=yes)

    def admitting(self, outside: str | Path | None) -> "Prepared":
        """The same call, able to reach one path outside the workspace."""
        if not outside:
            return self
        workspace = self.context.workspace.admitting(Path(outside))
        return replace(self, context=replace(self.context, workspace=workspace))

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
    """The call as its ticket admits it. Raises ActionError if it must not run as it stands."""
    reply, _ = last_exchange(state["messages"])
    if reply and (problem := call_problems(reply).get(call["id"] or "")):
        raise ActionError(problem)
    policy, tools = policy_of(state), tools_for(state)
    if rule := policy.deny.for_tool(call["name"]):
        raise ActionError(f"This call is denied by the rule {rule}.")
    if (tool := tools.get(call["name"])) is None:
        name = clip(call["name"], 80)
        raise ActionError(f"There is no tool {name!r}. The tools are: {', '.join(tools)}.")
    arguments = parse_arguments(tool, arguments_of(state, call))
    context = ToolContext(
        workspace=policy.workspace,
        thread=thread_id(),
        seen=partial(seen, state["messages"], state["view"]),
        max_chars=min(chars_for(state, _RESULT_SHARE), _LONGEST_RESULT),
        passed_variables=policy.settings.pass_env,
        sandbox=sandbox_of(state),
        takes_images=not state["view"].get("text_only"),
        search=partial(search, state),
    )
    prepared = Prepared(tool, arguments, tool.access(arguments), context)
    ticket = ticket_of(state, call)
    return prepared.admitting(ticket.get("outside") if ticket else None)


def ticket_of(state: State, call: ToolCall) -> Ticket | None:
    batch = state["loop"].get("batch", [])
    return next((ticket for ticket in batch if ticket["call_id"] == call["id"]), None)


def arguments_of(state: State, call: ToolCall) -> dict[str, Any]:
    """The model's arguments, unless the user has edited them."""
    ticket = ticket_of(state, call)
    return ticket.get("arguments", call["args"]) if ticket else call["args"]


def caller(state: State) -> str:
    return "check" if ends_with_check(state["messages"]) else state["loop"]["role"]
