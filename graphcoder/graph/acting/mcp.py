"""A run's MCP servers. `start` asks what they offer, and the rest of the run reads the state."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, cast

from graphcoder.config.mcp_servers import checked, configured
from graphcoder.errors import ActionError
from graphcoder.events import Notice
from graphcoder.graph.control import Cancelled, command_owner, control, emit, thread_id
from graphcoder.graph.starting.setup import copy_of, policy_of
from graphcoder.graph.state import Setup, State
from graphcoder.tools.base import Tool
from graphcoder.tools.mcp import convert, mini_agent, pool
from graphcoder.tools.mcp.client import Offer, Server, discover


def addresses(state: State) -> dict[str, pool.Address]:
    root, entries = state["setup"]["workspace"], configured(policy_of(state).settings)
    texts = {name: json.dumps(entry) for name, entry in entries.items()}
    if copy := copy_of(state):
        # A server that is told the project's path must work on the copy too.
        texts = {name: copy.redirected_json(text) for name, text in texts.items()}
    return {name: pool.Address(root, name, text) for name, text in texts.items()}


async def survey(state: State, thread: str) -> dict[str, Offer]:
    """Start the servers that are not running, side by side, and ask each what it offers."""
    found, chosen = addresses(state), policy_of(state).settings.mini_agent
    await pool.release(thread, keep=found.values())
    labels = convert.safe_server_names(found)
    asking = (discover(found[name], thread, labels[name], name in chosen) for name in found)
    return dict(zip(found, await asyncio.gather(*asking), strict=True))


async def connect(state: State) -> tuple[State, list[str]]:
    """The update that records the offers, and what the user should be told."""
    try:
        with control().cancellable():
            offers = await survey(state, command_owner())
    except Cancelled:
        return {}, []
    is_news = offers != state["setup"].get("mcp", {})
    update = State(setup=cast(Setup, {"mcp": offers})) if is_news else State()
    return update, list(notices(state, offers))


def notices(state: State, offers: Mapping[str, Offer]) -> Iterator[str]:
    for name, address in addresses(state).items():
        with suppress(ActionError):
            if unset := checked(json.loads(address.entry)).unset():
                yield f"MCP server {name} refers to {', '.join(unset)}, which is not set."
        if problem := offers[name].get("problem"):
            yield f"Going on without MCP server {name}. {problem}"
    for name in policy_of(state).settings.mini_agent:
        if name and name not in offers:
            yield f"`mini_agent` names {name}, but the servers are: {', '.join(offers) or 'none'}."


def tools(state: State) -> Iterator[Tool[Any]]:
    deny = policy_of(state).deny
    for server in _servers(state):
        for descriptor, tool in zip(server.offer["tools"], server.tools(), strict=True):
            if not (deny.for_tool(tool.name) or deny.for_tool(server.spelled(descriptor))):
                yield tool


def system_text(state: State) -> str:
    return "\n\n".join(
        f"Instructions from the MCP server {server.address.name}:\n{text}"
        for server in _servers(state)
        if (text := server.offer.get("system"))
    )


def has_hooks(state: State, event: str) -> bool:
    if policy_of(state).settings.disable_hooks:
        return False
    return any(server.serves(f"hook://{event}/") for server in _servers(state))


async def hook_outputs(state: State, event: str, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Like a hook that fails, a server that fails lets the action go on."""
    uri = mini_agent.hook_uri(event, given)

    async def ask(server: Server) -> list[str]:
        try:
            return await server.read(uri, thread_id())
        except ActionError as error:
            emit(Notice(text=f"A {event} hook failed. {error}"))
            return []

    replies = await asyncio.gather(*(ask(s) for s in _servers(state) if s.serves(uri)))
    return [mini_agent.hook_output(text) for texts in replies for text in texts]


def _servers(state: State) -> list[Server]:
    if not (offers := state["setup"].get("mcp")):
        return []
    planning, found = policy_of(state).mode == "plan", addresses(state)
    return [Server(found[name], offers[name], planning) for name in found if name in offers]
