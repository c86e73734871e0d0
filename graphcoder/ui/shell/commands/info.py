"""Commands that only show something."""

import json
from collections import Counter

from langchain_core.messages import AIMessage, ToolMessage

from graphcoder.config.trust import flat
from graphcoder.events import Usage
from graphcoder.graph.acting import mcp
from graphcoder.graph.acting.toolbox import schemas_for, tools_for
from graphcoder.graph.context.request import shown
from graphcoder.graph.context.size import message_chars, room
from graphcoder.graph.starting.setup import model_for, policy_of
from graphcoder.graph.state import State, fresh_loop
from graphcoder.models.catalog import model_info
from graphcoder.threads.description import as_markdown, describe
from graphcoder.tools.registry import WRITING_TOOLS
from graphcoder.ui.markdown import markdown
from graphcoder.ui.numbers import money, tokens
from graphcoder.ui.pieces import usage_line
from graphcoder.ui.shell.session import Session


async def page_conversation(session: Session, argument: str) -> None:
    if session.control is None:
        session.require_turn()
    text = as_markdown(await describe(session.store, session.thread))
    await session.terminal.page(session.terminal.rendered(markdown(text)))


async def context(session: Session, argument: str) -> None:
    state = session.require_turn()
    view, loop = state["view"], state["loop"]
    chars = Counter(
        {"system prompt": len(view["system"]), "tools": len(json.dumps(schemas_for(state)))}
    )
    messages = list(shown(state["messages"], view))
    if view.get("recap"):
        chars["summary"] = message_chars([messages.pop(0)])
    for message in messages:
        kind = "replies and calls" if isinstance(message, AIMessage) else "your messages"
        chars["results" if isinstance(message, ToolMessage) else kind] += message_chars([message])
    sizes = {name: int(size / loop["chars_per_token"]) for name, size in chars.items()}
    sizes |= {"total": sum(sizes.values()), "compacts at": room(state), "window": loop["window"]}
    session.show_table((name, tokens(n), f"{n / loop['window']:.0%}") for name, n in sizes.items())
    if summary := view.get("summary"):
        session.say("\nThe current summary:", "bold")
        session.say(summary)


async def tools(session: Session, argument: str) -> None:
    state = State(
        setup=session.require_setup() | {"attended": True}, loop=fresh_loop("executor", 0, 0, 0)
    )
    with session.interruptible("Asking the MCP servers"):
        state["setup"] = state["setup"] | {"mcp": await mcp.survey(state, session.thread)}
    policy = policy_of(state)
    rows = []
    for name, tool in tools_for(state).items():
        usual = "ask" if tool in WRITING_TOOLS or name == "Bash" else "auto"
        usual = "ask" if name.startswith("mcp__") else usual
        approval = "auto" if policy.allow.for_tool(name) else policy.approval(name) or usual
        rows.append((name, approval, tool.description))
    session.show_table(rows)
    session.say("Rules and the mode come first: see /permissions.", "dim")


async def token_use(session: Session, argument: str) -> None:
    total, loop = sum(session.spent().values(), Usage()), session.state.get("loop", {})
    window = f" of {session.status.window:,}" if session.status.window else ""
    counts = (
        f"{total.input_tokens:,} in ({total.cached_tokens:,} cached), {total.output_tokens:,} out"
    )
    rows = [
        ("total", counts),
        ("last", f"{loop.get('last_tokens', 0):,}{window}"),
        ("peak", f"{loop.get('peak_tokens', 0):,}{window}"),
    ]
    session.show_table(rows)


async def cost(session: Session, argument: str) -> None:
    if argument:
        await session.switch(max_cost=argument.removeprefix("$"))
        session.say(f"The cap is now {money(session.settings.max_cost)}.")
        return
    if not (spent := session.spent()):
        session.say("This thread has made no request yet.")
        return
    rows = [(*account.split(" ", 1), usage_line(usage)) for account, usage in spent.items()]
    session.show_table([*rows, ("total", "", usage_line(sum(spent.values(), Usage())))])
    if (cap := session.settings.max_cost) is not None:
        session.say(f"The cap is {money(cap)}.", "dim")


async def config(session: Session, argument: str) -> None:
    session.require_setup()
    settings = session.settings
    with session.interruptible("Looking up the model"):
        info = await model_info(model_for("executor", settings))
    prices = "unknown"
    if info and info.input_price is not None and info.output_price is not None:
        prices = (
            f"${info.input_price * 1e6:g} in, ${info.output_price * 1e6:g} out, a million tokens"
        )
    given = flat(settings.model_dump(mode="json", by_alias=True))
    rows = [(key, json.dumps(value)) for key, value in given.items() if value not in (None, "", [])]
    session.show_table([("thread", session.thread), ("price", prices), *rows])
