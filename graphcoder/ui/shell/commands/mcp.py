"""`/mcp`."""

from graphcoder.errors import UsageError
from graphcoder.graph.acting import mcp
from graphcoder.graph.state import State
from graphcoder.text import count, one_line
from graphcoder.tools.mcp import pool
from graphcoder.tools.mcp.servers import Offer
from graphcoder.ui.shell.session import Session

_RESTART = "restart"


async def show(session: Session, argument: str) -> None:
    await session.switch()
    state = State(setup=session.require_setup())
    if not (addresses := mcp.addresses(state)):
        session.say("There are no MCP servers. Name some in .mcp.json, or with --mcp.")
        return
    restarts = argument.partition(" ")[0] == _RESTART
    name = argument.removeprefix(_RESTART).strip() if restarts else argument
    if name and name not in addresses:
        raise UsageError(f"There is no server {name}.", f"There are: {', '.join(addresses)}.")
    with session.interruptible("Asking the servers"):
        if restarts:
            for each in [name] if name else addresses:
                await pool.drop(addresses[each])
        offers = await mcp.survey(state, session.thread)
    session.show_table((each, *_state(offers[each])) for each in ([name] if name else offers))
    if name and not restarts:
        tools = offers[name]["tools"]
        session.show_table((tool["name"], one_line(tool["description"], 80)) for tool in tools)


def choices(session: Session) -> list[str]:
    names = list(mcp.addresses(State(setup=session.setup))) if session.setup else []
    return [_RESTART, *names, *(f"{_RESTART} {name}" for name in names)]


def _state(offer: Offer) -> tuple[str, str]:
    if problem := offer.get("problem"):
        return "failed", problem
    conventions = ", with Mini-Agent's conventions" if "prefixes" in offer else ""
    return "connected", count(len(offer["tools"]), "tool") + conventions
