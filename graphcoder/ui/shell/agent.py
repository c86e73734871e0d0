"""What the shell asks the graph between turns: the setup, policy, tools, prompt and request size.

Nothing here changes the thread. The turns themselves run through `threads.runner`.
"""

import json
from collections import Counter
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from graphcoder.agent import PLUGINS
from graphcoder.config.options import Options
from graphcoder.graph.context.compaction import Context
from graphcoder.graph.context.request import shown
from graphcoder.graph.context.size import message_chars
from graphcoder.graph.context.system_prompt import executor_prompt
from graphcoder.graph.control import Control
from graphcoder.graph.hooks.runner import end_async_hooks
from graphcoder.graph.run import Run
from graphcoder.graph.setup import FlagHint, policy_of, set_up
from graphcoder.graph.slash_commands import COMMAND, command_for
from graphcoder.graph.state import Setup, State
from graphcoder.policy.policy import Policy
from graphcoder.tools.base import Tool
from graphcoder.tools.mcp.client import Offer
from graphcoder.tools.mcp.pool import Address


def next_setup(options: Options, earlier: Setup | None) -> tuple[Setup, list[str]]:
    """Return what the next turn would run with, and any notices. Reads the settings."""
    return set_up(options, earlier)


def is_flag_hint(notice: str) -> bool:
    return isinstance(notice, FlagHint)


def policy(setup: Setup) -> Policy:
    return policy_of(setup)


def mcp_addresses(setup: Setup) -> dict[str, Address]:
    return _run({"setup": setup}).mcp.addresses


async def mcp_offers(setup: Setup, thread: str) -> dict[str, Offer]:
    return await _run({"setup": setup}).mcp.survey(thread)


async def tools(setup: Setup, thread: str) -> dict[str, Tool[Any]]:
    """Return the tools that the next turn would be offered. Asks the MCP servers."""
    setup = setup | {"attended": True, "mcp": await mcp_offers(setup, thread)}
    return _run({"setup": setup}).tools


def system_prompt(state: State, setup: Setup) -> str:
    """Return the next turn's system prompt. Reads the project's instructions."""
    run = _run(state | {"setup": setup})
    return executor_prompt(run.policy, run.profile, run.mcp)["system"]


def context_tokens(state: State) -> int:
    """Estimate the size of the next request."""
    if not state.get("turn"):
        return 0
    run = _run(state)
    return Context(
        state["messages"], state["view"], state["turn"], run.window, run.schemas
    ).tokens()


def context_breakdown(state: State) -> dict[str, int]:
    """Estimate the tokens of each part of the next request, and give the limits beside them."""
    view, loop, run = state["view"], state["loop"], _run(state)
    chars = Counter({"system prompt": len(view["system"]), "tools": len(json.dumps(run.schemas))})
    messages = list(shown(state["messages"], view))
    if view.get("recap"):
        chars["summary"] = message_chars([messages.pop(0)])
    for message in messages:
        kind = "replies and calls" if isinstance(message, AIMessage) else "your messages"
        chars["results" if isinstance(message, ToolMessage) else kind] += message_chars([message])
    sizes = {name: int(size / loop["chars_per_token"]) for name, size in chars.items()}
    limits = {"compacts at": run.window.room, "window": loop["window"]}
    return sizes | {"total": sum(sizes.values())} | limits


def is_command(line: str) -> bool:
    """Return whether the line has the form of a slash command. `/etc/hosts is wrong` has not."""
    return COMMAND.match(line) is not None


def is_markdown_command(setup: Setup, line: str) -> bool:
    """Return whether the graph would expand the line from a Markdown file. Reads the disk."""
    return command_for(policy(setup).workspace, line) is not None


def finish_hooks() -> None:
    """Give the `async` hooks that still run a moment, and then stop them."""
    end_async_hooks()


def _run(state: State) -> Run:
    return Run("", Control(), PLUGINS).given(state)
