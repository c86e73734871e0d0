"""Opens a stored thread: its database, with the graph compiled on top."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from langchain_core.messages import AnyMessage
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
from graphcoder.small_model.profile import CompactProfile
from graphcoder.storage.disk import explain_disk_errors
from graphcoder.storage.journal import Journal
from graphcoder.storage.store import Card, ThreadStore, unknown_thread
from graphcoder.text import ATTACHMENT, one_line

T = TypeVar("T")


@dataclass(frozen=True)
class Thread:
    id: str
    store: ThreadStore
    graph: Graph
    config: RunnableConfig
    journal: Journal

    @property
    def folder(self) -> Path:
        return self.store.folder(self.id)

    @property
    def snapshot_key(self) -> str:
        return self.store.snapshot_key(self.id)

    async def state(self) -> State:
        """Read the state. Raise UsageError if the thread never got as far as its first turn."""
        state = cast(State, (await self.graph.aget_state(self.config)).values)
        if not state.get("setup"):
            raise unknown_thread(self.id)
        return state

    async def with_calls_closed(self, skip_reason: str | None) -> tuple[State, State]:
        """Return the state with every open call answered, and the update that would store that."""
        state = await self.state()
        update = await self.call(partial(settle_all, otherwise=skip_reason), state)
        return applied(state, update), update

    async def call(self, step: Callable[[State], Awaitable[State]], state: State) -> State:
        """Run part of a node outside the graph, with the thread's ID and journal in reach."""
        return await RunnableLambda[State, State](step).ainvoke(state, self.config)

    async def write(self, update: State) -> None:
        """Change the state from outside the graph. No node is left waiting to run."""
        await self.graph.aupdate_state(self.config, update, as_node="finish")
        state = await self.state()
        await self.save_card(state, status_of(state))

    async def save_card(self, state: State, status: str) -> None:
        card = Card(
            id=self.id,
            title=first_task(state["messages"], 100),
            workspace=state["setup"]["workspace"],
            model=state["setup"]["settings"].get("model", ""),
            status=status,
            turns=state.get("turn", {}).get("number", 0),
            messages=len(state["messages"]),
            updated=datetime.now(UTC).isoformat(),
            machine=state["setup"].get("machine", ""),
        )
        await run_off_loop(self.store.save_card, card)


@asynccontextmanager
async def hold(
    store: ThreadStore, thread: str, control: Control | None = None
) -> AsyncIterator[Thread]:
    """Lock the thread and open it. One that never got as far as a first turn is not kept."""
    async with locked(store, thread):
        is_new = not await run_off_loop(store.exists, thread)
        try:
            async with _open(store, thread, control or Control(), is_held=True) as opened:
                yield opened
        finally:
            if is_new and await run_off_loop(store.card, thread) is None:
                await run_off_loop(store.remove, thread)


@asynccontextmanager
async def locked(store: ThreadStore, thread: str) -> AsyncIterator[None]:
    """Lock the thread without opening it."""
    lock = ExitStack()
    with explain_disk_errors(await run_off_loop(store.folder, thread)):
        try:
            await run_off_loop(lock.enter_context, store.locked(thread))
            yield
        finally:
            await run_off_loop(lock.close)


async def require_unused(store: ThreadStore, thread: str) -> None:
    if await run_off_loop(store.exists, thread):
        raise UsageError(f"There is a thread {thread!r} already.", "Choose another name.")


async def read_state(store: ThreadStore, thread: str) -> State:
    """Read the thread's state. This takes no lock, so it works while the thread runs."""
    if not await run_off_loop(store.exists, thread):
        raise unknown_thread(thread)
    async with _open(store, thread, Control(), is_held=False) as opened:
        return await opened.state()


async def recovered_state(store: ThreadStore, thread: str) -> State:
    """Read the state, with the effects of calls that a crash cut short. Nothing is stored."""
    state = await read_state(store, thread)
    were_running = state.get("turn", {}).get("attempts", {}).get("due")
    was_cut_short = were_running or unanswered(state["messages"])
    if not was_cut_short or await run_off_loop(store.is_busy, thread):
        return state
    async with hold(store, thread) as held:
        if were_running:
            return applied(state, await held.call(partial(read_back, graph=reader()), state))
        return (await held.with_calls_closed(None))[0]


def status_of(state: State) -> str:
    if waiting_call(state):
        return "awaiting_approval"
    return state["turn"]["status"] if state.get("turn") else "undone"


def first_task(messages: list[AnyMessage], limit: int) -> str:
    """Return the start of the user's first message as one line, without its attachments."""
    task = next(map(text_of, filter(is_from_user, messages)), "")
    return one_line(task.partition(ATTACHMENT)[0][:1000], limit)


async def run_off_loop(work: Callable[..., T], *arguments: Any) -> T:
    """Call a store from the event loop, which must not wait for a network or a disk."""
    working = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        # It may be taking a lock, which the caller can release only once it is taken.
        await asyncio.gather(working, return_exceptions=True)
        raise


@asynccontextmanager
async def _open(
    store: ThreadStore, thread: str, control: Control, *, is_held: bool
) -> AsyncIterator[Thread]:
    async with store.open(thread, control.cancel if is_held else None) as database:
        control.journal, control.checkpointer = database.journal, database.checkpointer
        control.folder, control.snapshot_key = store.folder(thread), store.snapshot_key(thread)
        control.shared = store.shared
        config: RunnableConfig = {"configurable": {"thread_id": thread, CONFIG_KEY: control}}
        # LANGSMITH_TRACING may be set for the user's own project. It must not upload their code.
        with tracing_context(enabled=False):
            graph = _compiled().copy({"checkpointer": database.checkpointer})
            yield Thread(thread, store, graph, config, database.journal)


@cache
def _compiled() -> Graph:
    """Compile the graph once. Doing so for every thread would take a fifth of a batch's time."""
    return build_graph(compact=CompactProfile())
