"""Opens a stored thread: its database, with the graph compiled on top."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from langchain_core.runnables import RunnableConfig
from langsmith import tracing_context

from graphcoder.graph.control import CONFIG_KEY, Control
from graphcoder.graph.history import is_from_user, text_of
from graphcoder.graph.state import State
from graphcoder.graph.wiring import Graph, build_graph
from graphcoder.storage import catalog
from graphcoder.storage.database import FILE_NAME, open_database
from graphcoder.storage.failures import explained
from graphcoder.text import ATTACHMENT, one_line


@dataclass(frozen=True)
class Thread:
    id: str
    graph: Graph
    config: RunnableConfig

    async def state(self) -> State:
        return cast(State, (await self.graph.aget_state(self.config)).values)


@asynccontextmanager
async def hold(thread: str, control: Control | None = None) -> AsyncIterator[Thread]:
    """Lock the thread and open it. One that never got as far as a first turn is not kept."""
    with explained(catalog.folder_of(thread)), catalog.locked(thread) as folder:
        is_new = not (folder / FILE_NAME).exists()
        try:
            async with _opened(thread, folder, control or Control()) as opened:
                yield opened
        finally:
            if is_new and catalog.card_of(thread) is None:
                catalog.remove(thread)


async def read_state(thread: str) -> State:
    """Needs no lock, so it works while the thread runs."""
    folder = catalog.folder_of(thread)
    if (folder / FILE_NAME).exists():
        async with _opened(thread, folder, Control()) as opened:
            if (state := await opened.state()).get("turn"):
                return state
    raise catalog.unknown(thread)


def save_card(thread: str, state: State, status: str) -> None:
    first = next(filter(is_from_user, state["messages"]))
    card = catalog.Card(
        id=thread,
        title=one_line(text_of(first).partition(ATTACHMENT)[0][:1000], 100),
        workspace=state["setup"]["workspace"],
        model=state["setup"]["settings"]["model"],
        status=status,
        turns=state["turn"]["number"],
        updated=datetime.now(UTC).isoformat(),
    )
    catalog.save_card(card)


@asynccontextmanager
async def _opened(thread: str, folder: Path, control: Control) -> AsyncIterator[Thread]:
    async with open_database(folder) as database:
        control.journal = database.journal
        config: RunnableConfig = {"configurable": {"thread_id": thread, CONFIG_KEY: control}}
        # LANGSMITH_TRACING may be set for the user's own project. It must not upload their code.
        with tracing_context(enabled=False):
            yield Thread(thread, build_graph(database.checkpointer), config)
