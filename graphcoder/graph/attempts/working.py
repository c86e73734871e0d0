"""One attempt: the graph again, from the planner to `finish`, with a copy for its workspace.

Like a subagent, it is checkpointed under a name of its own, and works until it ends or must ask.
"""

import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, NotRequired, cast

from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, StateSnapshot
from typing_extensions import TypedDict

from graphcoder.config.options import Options
from graphcoder.events import AttemptEvent, ModeChanged, Notice, Result
from graphcoder.graph import history
from graphcoder.graph.acting import effects, mcp
from graphcoder.graph.acting.answers import waiting_call
from graphcoder.graph.attempts.places import checkpoints_of
from graphcoder.graph.control import (
    CONFIG_KEY,
    THREAD_KEY,
    Allowance,
    Control,
    control,
    emit,
    thread_id,
)
from graphcoder.graph.loop import NO_RECURSION_LIMIT, Builder
from graphcoder.graph.nodes import finish as finishing
from graphcoder.graph.state import State, Turn, applied, combined
from graphcoder.graph.subagents import apart
from graphcoder.storage.journal import Entry, Journal
from graphcoder.tools.mcp import pool

Subgraph = CompiledStateGraph[State, Any, State, State]

_FOR_EVER_NS = 2**63


class Order(TypedDict):
    """What `Send` gives an attempt."""

    number: int
    key: str
    entry: State
    """What it takes over from the main graph."""
    answer: NotRequired[dict[str, Any]]
    allowance: list[Any]


async def start(state: State) -> State:
    """Takes the place of the main graph's `start`, which has set the run up."""
    update = await effects.settle(state, None)
    update = combined(update, await effects.catch_up(applied(state, update)))
    offers, problems = await mcp.connect(state)
    for problem in problems:
        emit(Notice(text=problem))
    resumed: Turn = {"status": "running", "verified": False}
    if not history.unanswered(applied(state, update)["messages"]):
        resumed["checking"] = False
    trail = state["loop"]["trail"] if waiting_call(state) else []
    return combined(update, offers, {"turn": resumed, "loop": {"batch": [], "trail": trail}})


async def finish(state: State) -> State:
    stop = finishing.ending(state)
    update = await finishing.finish(state)
    for address in mcp.addresses(state).values():
        await pool.drop(address)
    return combined(update, {"loop": {"stop": stop}})


async def attempt(order: Order, graph: Subgraph) -> State:
    """It changes nothing in the main graph's state: `gather` reads its checkpoint instead."""
    number, parent, context = order["number"], control(), contextvars.copy_context()
    # A server may take up a paused run in a new process.
    parent.allowance = parent.allowance or Allowance(*order["allowance"])
    given = _given(order, await stored(graph, order["key"]))
    options, own = get_runtime(Options).context, _branch(parent, order["key"])
    graph, config = _opened(graph, order["key"], own)

    async def run() -> None:
        chunks: Any = graph.astream(
            given, config, context=options, stream_mode="custom", subgraphs=True, durability="sync"
        )
        async for _, event in chunks:
            if isinstance(event, ModeChanged):
                parent.mode = None
            own.mode = parent.mode
            context.run(emit, AttemptEvent(attempt=number, event=event))
            if isinstance(event, Result) and event.status == "cancelled":
                # A hook's stop, or the user's, is meant for the whole turn.
                for sibling in parent.branches:
                    sibling.cancel()

    parent.branches.add(own)
    try:
        await apart(run())
    finally:
        parent.branches.discard(own)
    return {}


async def stored(graph: Subgraph, key: str) -> StateSnapshot:
    graph, config = _opened(graph, key, control())
    return cast(StateSnapshot, await apart(graph.aget_state(config)))


@cache
def reader() -> Subgraph:
    """Enough of a graph to read an attempt's state, though not what it asks."""
    graph: Builder = StateGraph(State, context_schema=Options)
    return graph.add_node(start).add_edge(START, "start").compile()


async def begin(graph: Subgraph, key: str, state: State) -> None:
    graph, config = _opened(graph, key, control())
    await apart(graph.aupdate_state(config, state, as_node="finish"))


def call_id(key: str, own_id: str) -> str:
    """Providers reuse IDs, so two attempts may well ask about calls with the same one."""
    return f"{key}:{own_id}"


def _given(order: Order, before: StateSnapshot) -> Any:
    entry = order["entry"]
    if "answer" in order and before.interrupts:
        grants = {"setup": {"grants": entry["setup"].get("grants", [])}}
        return Command(resume=order["answer"], update=grants)
    if entry["view"].get("sources") == before.values["view"].get("sources"):
        # It may have rebuilt the same prompt since, with later news.
        kept: Any = {key: value for key, value in entry["view"].items() if key != "system"}
        return entry | State(view=kept)
    return entry


def _opened(graph: Subgraph, key: str, own: Control) -> tuple[Subgraph, RunnableConfig]:
    names = {"thread_id": checkpoints_of(key), THREAD_KEY: thread_id(), CONFIG_KEY: own}
    config: RunnableConfig = {"configurable": names, "recursion_limit": NO_RECURSION_LIMIT}
    return graph.copy({"checkpointer": own.checkpointer}), config


def _branch(parent: Control, key: str) -> Control:
    own, prefix = parent.branch(key, _Lane(parent.journal, key)), call_id(key, "")
    own.answered = {id.removeprefix(prefix) for id in parent.answered if id.startswith(prefix)}
    return own


class _Lane:
    """An attempt's one entry in the thread's journal, which would otherwise hold one for all."""

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal = journal
        self._name = f"attempt:{name}"

    async def read(self, key: str) -> Entry | None:
        last = await self._journal.read(self._name)
        return dict(last["entry"]) if last and last["key"] == key else None

    async def write(self, key: str, entry: Entry) -> None:
        await self._journal.write(self._name, {"key": key, "entry": dict(entry)})

    @asynccontextmanager
    async def running(self, key: str, entry: Entry) -> AsyncIterator[None]:
        await self.write(key, entry)
        yield

    def last_alive_ns(self) -> int:
        """Nobody else works in a copy, so whatever changed there is the attempt's doing."""
        return _FOR_EVER_NS
