"""What a server offers, as data that a thread stores, and the tools that are made from it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import RootModel
from typing_extensions import TypedDict

from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.text import clip
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.mcp import convert, mini_agent, pool

if TYPE_CHECKING:
    from graphcoder.tools.mcp.connection import Connection

T = TypeVar("T")

LONGEST_PROMPT = 50_000


class Descriptor(TypedDict):
    name: str
    """The model's name for the tool."""
    original: str
    description: str
    parameters: dict[str, Any]
    way_back: convert.Conversion


class Offer(TypedDict, total=False):
    tools: list[Descriptor]
    problem: str
    """The reason why the server has no tools."""
    prefixes: list[str]
    """How its resources' URIs start. This is present only if it uses Mini-Agent's conventions."""
    system: str


class Arguments(RootModel[dict[str, Any]]):
    """Any arguments at all, because the server checks them."""


async def discover(address: pool.Address, thread: str, label: str, is_mini_agent: bool) -> Offer:
    """Ask a server what it offers. `label` is its name within the names of its tools."""

    async def ask(connection: "Connection") -> Offer:
        offer = Offer(tools=_described(await connection.tools(), label))
        if is_mini_agent:
            offer["prefixes"] = [uri.partition("{")[0] for uri in await connection.templates()]
            if mini_agent.serves(offer["prefixes"], mini_agent.SYSTEM_PROMPT):
                texts = await connection.read(mini_agent.SYSTEM_PROMPT)
                offer["system"] = clip("\n\n".join(texts), LONGEST_PROMPT)
        return offer

    try:
        try:
            return await pool.use(address, thread, ask)
        except ActionError:
            if not pool.has_died(address):
                raise
        await pool.drop(address)
        return await pool.use(address, thread, ask)
    except ActionError as error:
        return Offer(tools=[], problem=str(error))


@dataclass(frozen=True)
class Server:
    address: pool.Address
    offer: Offer
    planning: bool

    def tools(self) -> list[Tool[Arguments]]:
        return [self._tool(tool) for tool in self.offer["tools"]]

    def serves(self, uri: str) -> bool:
        return mini_agent.serves(self.offer.get("prefixes", []), uri)

    async def read(self, uri: str, thread: str) -> list[str]:
        return await self._use(thread, lambda connection: connection.read(uri))

    async def _use(self, thread: str, work: Callable[["Connection"], Awaitable[T]]) -> T:
        async def informed(connection: "Connection") -> T:
            if connection.planning != self.planning and self.serves(mini_agent.PLAN_MODE):
                await connection.read(mini_agent.PLAN_MODE + json.dumps(self.planning))
                connection.planning = self.planning
            return await work(connection)

        try:
            return await pool.use(self.address, thread, informed)
        except ActionError as error:
            raise ActionError(f"MCP server {self.address.name}: {error}") from error

    def spelled(self, tool: Descriptor) -> str:
        """Return the name that someone who knows the server would put in a rule."""
        return f"mcp__{self.address.name}__{tool['original']}"

    def _tool(self, tool: Descriptor) -> Tool[Arguments]:
        restore = partial(convert.restore_value, way=tool["way_back"])

        async def preview(arguments: Arguments, ctx: ToolContext) -> str:
            return json.dumps(restore(arguments.root), indent=2, ensure_ascii=False)

        return Tool(
            name=tool["name"],
            description=tool["description"],
            arguments=Arguments,
            access=lambda arguments: Access("external", self.spelled(tool)),
            run=lambda arguments, ctx: self._run(tool, restore(arguments.root), ctx),
            preview=preview,
            parameters=tool["parameters"],
            restore=restore,
        )

    async def _run(self, tool: Descriptor, given: dict[str, Any], ctx: ToolContext) -> ToolResult:
        reply = await self._use(
            ctx.owner, lambda connection: connection.call(tool["original"], given)
        )
        if "prefixes" in self.offer:
            own = {other["original"]: other["name"] for other in self.offer["tools"]}
            if follow_up := mini_agent.callback(reply, own):
                text = f"The server asked for a {follow_up['tool']} call, which did not run."
                return ToolResult(text, follow_up=follow_up)
        return await asyncio.to_thread(convert.tool_result, reply, tool["name"], ctx)


def _described(listed: list[dict[str, Any]], label: str) -> list[Descriptor]:
    by_name = {tool["name"]: tool for tool in listed}
    descriptors = []
    # Sorted, because a list in another order would empty the provider's cache.
    for original, name in sorted(convert.safe_tool_names(label, by_name).items()):
        tool = by_name[original]
        parameters, way_back = convert.portable_schema(tool["inputSchema"])
        words = tool.get("description") or tool.get("title") or original
        descriptors.append(
            Descriptor(
                name=name,
                original=original,
                description=clip(words, convert.LONGEST_DESCRIPTION),
                parameters=parameters,
                way_back=way_back,
            )
        )
    return descriptors
