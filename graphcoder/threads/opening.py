"""Opens a stored thread: its database, with the graph compiled on top."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import cast

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langsmith import tracing_context

from graphcoder.errors import UsageError
from graphcoder.graph.acting.answers import waiting_call
from graphcoder.graph.attempts.gathering import read_back
from graphcoder.graph.attempts.working import reader
from graphcoder.graph.control import CONFIG_KEY, Control
from graphcoder.graph.history import is_from_user, text_of, unanswered
from graphcoder.graph.starting.settling import settle_all
from graphcoder.graph.state import State, applied
from graphcoder.graph.wiring import Graph, build_graph
from graphcoder.storage import catalog
from graphcoder.storage.choice import aside, choosing, shared
from graphcoder.storage.database import open_database
from graphcoder.storage.failures import explained
from graphcoder.storage.journal import Journal
from graphcoder.text import ATTACHMENT, one_line


@dataclass(frozen=True)
class Thread:
    id: str
    graph: Graph
    config: RunnableConfig
    journal: Journal

    async def state(self) -> State:
        """Raises UsageError if the thread never got as far as its first turn."""
        state = cast(State, (await self.graph.aget_state(self.config)).values)
        if not state.get("setup"):
            raise catalog.unknown(self.id)
        return state

    async def settled(self, otherwise: str | None) -> tuple[State, State]:
        """The state with every open call answered, and the update that would store that."""
        state = await self.state()
        update = await self.call(partial(settle_all, otherwise=otherwise), state)
        return applied(state, update), update

    async def call(self, step: Callable[[State], Awaitable[State]], state: State) -> State:
        """Run part of a node outside the graph, with the thread's ID and journal in reach."""
        return await RunnableLambda[State, State](step).ainvoke(state, self.config)

    async def write(self, update: State) -> None:
        """Change the state from outside the graph. No node is left waiting to run."""
        await self.graph.aupdate_state(self.config, update, as_node="finish")
        state = await self.state()
        await aside(save_card, self.id, state, status_of(state))


@asynccontextmanager
async def hold(thread: str, control: Control | None = None) -> AsyncIterator[Thread]:
    """Lock the thread and open it. One that never got as far as a first turn is not kept."""
    async with locked(thread) as folder:
        is_new = not await aside(catalog.exists, thread)
        try:
            async with _opened(thread, folder, control or Control(), is_held=True) as opened:
                yield opened
        finally:
            if is_new and await aside(catalog.card_of, thread) is None:
                await aside(catalog.remove, thread)


@asynccontextmanager
async def locked(thread: str) -> AsyncIterator[Path]:
    """Lock the thread without opening it, and give its folder."""
    lock = ExitStack()
    with choosing(), explained(await aside(catalog.folder_of, thread)):
        try:
            yield await aside(lambda: lock.enter_context(catalog.locked(thread)))
        finally:
            await aside(lock.close)


async def require_unused(thread: str) -> None:
    if await aside(catalog.exists, thread):
        raise UsageError(f"There is a thread {thread!r} already.", "Choose another name.")


async def read_state(thread: str) -> State:
    """Needs no lock, so it works while the thread runs."""
    with choosing():
        if await aside(catalog.exists, thread):
            async with _opened(thread, catalog.folder_of(thread), Control()) as opened:
                return await opened.state()
    raise catalog.unknown(thread)


async def recovered_state(thread: str) -> State:
    """Like `read_state`, with what a call did that a crash cut short. The thread stays as it is."""
    state = await read_state(thread)
    were_running = state.get("turn", {}).get("attempts", {}).get("due")
    if not (were_running or unanswered(state["messages"])) or await aside(catalog.is_busy, thread):
        return state
    async with hold(thread) as held:
        if were_running:
            return applied(state, await held.call(partial(read_back, graph=reader()), state))
        return (await held.settled(None))[0]


def status_of(state: State) -> str:
    if waiting_call(state):
        return "awaiting_approval"
    return state["turn"]["status"] if state.get("turn") else "undone"


def save_card(thread: str, state: State, status: str) -> None:
    first = next(map(text_of, filter(is_from_user, state["messages"])), "")
    card = catalog.Card(
        id=thread,
        title=one_line(first.partition(ATTACHMENT)[0][:1000], 100),
        workspace=state["setup"]["workspace"],
        model=state["setup"]["settings"].get("model", ""),
        status=status,
        turns=state.get("turn", {}).get("number", 0),
        messages=len(state["messages"]),
        updated=datetime.now(UTC).isoformat(),
        machine=state["setup"].get("machine", ""),
    )
    catalog.save_card(card)


@asynccontextmanager
async def _opened(
    thread: str, folder: Path, control: Control, *, is_held: bool = False
) -> AsyncIterator[Thread]:
    if store := shared():
        from graphcoder.storage.postgres.database import open_shared

        opening = open_shared(store, thread, folder, control.cancel if is_held else None)
    else:
        opening = open_database(folder)
    async with opening as database:
        control.journal, control.checkpointer = database.journal, database.checkpointer
        config: RunnableConfig = {"configurable": {"thread_id": thread, CONFIG_KEY: control}}
        # LANGSMITH_TRACING may be set for the user's own project. It must not upload their code.
        with tracing_context(enabled=False):
            graph = _compiled().copy({"checkpointer": database.checkpointer})
            yield Thread(thread, graph, config, database.journal)


@cache
def _compiled() -> Graph:
    """Compiling it for every thread would take a fifth of a batch's processor time."""
    return build_graph()
