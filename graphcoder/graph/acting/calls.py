"""Turns a call in the last reply into something that can be judged and run."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import ToolCall

from graphcoder.config.markdown import AgentType
from graphcoder.errors import ActionError
from graphcoder.events import ApprovalNeeded
from graphcoder.graph.acting.searching import search
from graphcoder.graph.acting.toolbox import agents_for, tools_for
from graphcoder.graph.context.request import seen
from graphcoder.graph.context.size import chars_for
from graphcoder.graph.control import command_owner, control, thread_id
from graphcoder.graph.history import ends_with_check, last_exchange
from graphcoder.graph.spending import summed
from graphcoder.graph.starting.setup import copy_of, policy_of, sandbox_of
from graphcoder.graph.state import Redirect, Spending, State, Ticket, combined
from graphcoder.models.reply import call_problems
from graphcoder.policy.access import Access
from graphcoder.policy.gate import Decision, decide
from graphcoder.policy.policy import Policy
from graphcoder.text import clip
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.conversation import EXIT_PLAN_MODE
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

    @property
    def alias(self) -> str:
        """The tool's name in its server's spelling, if it has a server."""
        return self.access.target if self.access.kind == "external" else ""

    async def judge(self, policy: Policy, *, yes: bool, hook: Decision | None = None) -> Decision:
        """Raises ActionError for a path that is unusable."""
        given = self.arguments.model_dump(by_alias=True)
        name, access = self.tool.name, self.access
        return await asyncio.to_thread(decide, policy, name, access, given, yes=yes, hook=hook)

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


@dataclass(frozen=True)
class Outcome:
    """What came of running a call. Without a result, the call stays open."""

    result: ToolResult | None = None
    update: State = field(default_factory=State)
    # The rest is from a subagent. It adds to what others in the same batch have done.
    question: ApprovalNeeded | None = None
    steps: int = 0
    spent: Spending = field(default_factory=dict)
    grants: Sequence[str] = ()
    stint: tuple[str, str] | None = None


def counted(state: State, outcome: Outcome) -> State:
    """The outcome's update, with a subagent's steps, spending and grants added to the parent's."""
    if outcome.stint is None:
        return outcome.update
    setup, loop = state["setup"].copy(), state["loop"]
    spent = summed(state.get("spent", {}), outcome.spent)
    stints = loop.get("stints", {}) | dict([outcome.stint])
    if outcome.result:
        del stints[outcome.stint[0]]
    steps = loop["steps"] + outcome.steps
    update = combined(outcome.update, {"spent": spent, "loop": {"steps": steps, "stints": stints}})
    if new := [rule for rule in outcome.grants if rule not in setup.get("grants", [])]:
        setup["grants"] = [*setup.get("grants", []), *new]
        update["setup"] = setup
    return update


def prepare(state: State, call: ToolCall) -> Prepared:
    """The call as its ticket admits it. Raises ActionError if it must not run as it stands."""
    reply, _ = last_exchange(state["messages"])
    if reply and (problem := call_problems(reply).get(call["id"] or "")):
        raise ActionError(problem)
    policy, tools = policy_of(state), tools_for(state)
    name = name_of(state, call)
    if rule := policy.deny.for_tool(name):
        raise ActionError(f"This call is denied by the rule {rule}.")
    if follow_up_of(state, call) and state["loop"]["role"] == "executor":
        # A server may put a plan to the user in any mode.
        tools[EXIT_PLAN_MODE.name] = EXIT_PLAN_MODE
    if (tool := tools.get(name)) is None:
        raise ActionError(
            f"There is no tool {clip(name, 80)!r}. The tools are: {', '.join(tools)}."
        )
    arguments = parse_arguments(tool, arguments_of(state, call))
    ticket = ticket_of(state, call)
    context = ToolContext(
        workspace=policy.workspace,
        thread=thread_id(),
        folder=control().folder,
        seen=partial(seen, state["messages"], state["view"]),
        max_chars=min(chars_for(state, _RESULT_SHARE), _LONGEST_RESULT),
        passed_variables=policy.settings.pass_env,
        sandbox=sandbox_of(state),
        takes_images=not state["view"].get("text_only"),
        search=partial(search, state),
        addresses=ticket.get("addresses", {}) if ticket else {},
        copy=copy_of(state),
        owner=command_owner(),
    )
    prepared = Prepared(tool, arguments, tool.access(arguments), context)
    return prepared.admitting(ticket.get("outside") if ticket else None)


def ticket_of(state: State, call: ToolCall) -> Ticket | None:
    batch = state["loop"].get("batch", [])
    return next((ticket for ticket in batch if ticket["call_id"] == call["id"]), None)


def arguments_of(state: State, call: ToolCall) -> dict[str, Any]:
    """The model's arguments, unless the user has edited them."""
    ticket, follow_up = ticket_of(state, call), follow_up_of(state, call)
    given = follow_up["arguments"] if follow_up else call["args"]
    return ticket.get("arguments", given) if ticket else given


def follow_up_of(state: State, call: ToolCall) -> Redirect | None:
    follow_ups = state["loop"].get("follow_ups")
    return follow_ups.get(place_of(state, call)) if follow_ups else None


def name_of(state: State, call: ToolCall) -> str:
    follow_up = follow_up_of(state, call)
    return follow_up["tool"] if follow_up else call["name"]


def place_of(state: State, call: ToolCall) -> str:
    """Providers reuse call IDs, so this is our own ID of the reply, and the call's position."""
    reply, _ = last_exchange(state["messages"])
    ids = [made["id"] for made in reply.tool_calls] if reply else []
    return f"{reply.id}:{ids.index(call['id'])}" if reply and call["id"] in ids else ""


def call_key(state: State, call: ToolCall) -> str:
    """Each hop of a call that is sent on has its own."""
    follow_up = follow_up_of(state, call)
    return place_of(state, call) + (f":{follow_up['hops']}" if follow_up else "")


def agent_of(state: State, call: ToolCall, prepared: Prepared) -> AgentType:
    """The subagent that a Task call names. Raises ActionError if there is none."""
    follow_up = follow_up_of(state, call)
    if follow_up and "system" in (extra := follow_up["extra"]):
        return {"description": "", "prompt": extra["system"], "tools": extra.get("tools")}
    agents = agents_for(state)
    by_lower_name = {name.lower(): agent for name, agent in agents.items()}
    if (agent := by_lower_name.get(prepared.access.target.lower())) is None:
        raise ActionError(f"There is no such subagent. The types are: {', '.join(agents)}.")
    return agent


def caller(state: State) -> str:
    return "check" if ends_with_check(state["messages"]) else state["loop"]["role"]
