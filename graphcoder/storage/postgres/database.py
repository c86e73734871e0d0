"""Opens one thread of the shared store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from graphcoder.storage.database import Database
from graphcoder.storage.journal import MemoryJournal, Pulse
from graphcoder.storage.postgres import schema
from graphcoder.storage.postgres.checkpoints import Checkpointer
from graphcoder.storage.postgres.journal import PostgresJournal
from graphcoder.storage.postgres.store import SharedStore


@asynccontextmanager
async def open_shared(
    store: SharedStore, thread: str, folder: Path, stop: Callable[[], None] | None
) -> AsyncIterator[Database]:
    """Whoever holds the thread's lock gives `stop`. Others can only read the checkpoints."""
    if not store.has_checkpoint_tables:
        await asyncio.to_thread(store.run, schema.migrate_checkpoints)
        store.has_checkpoint_tables = True
    if stop is None:
        yield Database(Checkpointer(store, thread, None), MemoryJournal())
        return
    lock = store.lock_of(thread)
    journal = PostgresJournal(lock, Pulse(folder / "pulse"))
    watching = asyncio.create_task(lock.watch(stop))
    try:
        yield Database(Checkpointer(store, thread, lock), journal)
    finally:
        watching.cancel()
