"""One thread's SQLite database: its checkpoints and its journal."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import aiosqlite
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from graphcoder.storage.catalog import CARD_NAME, FILE_NAME
from graphcoder.storage.failures import damaged, explained
from graphcoder.storage.journal import Journal, Pulse, SqliteJournal
from graphcoder.storage.migrations import migrate
from graphcoder.storage.serializer import Serializer


@dataclass(frozen=True)
class Database:
    checkpointer: BaseCheckpointSaver[Any]
    journal: Journal


class _Checkpointer(AsyncSqliteSaver):
    """The stock one visits the connection's thread three or four times a write, and this once."""

    async def aput(self, *arguments: Any, **named: Any) -> Any:
        return await self._write(self._plain.put, *arguments, **named)

    async def aput_writes(self, *arguments: Any, **named: Any) -> None:
        await self._write(self._plain.put_writes, *arguments, **named)

    async def _write(self, write: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        connection: Any = self.conn
        async with self.lock:
            return await connection._execute(write, *arguments, **named)

    @cached_property
    def _plain(self) -> SqliteSaver:
        saver = SqliteSaver(self.conn._conn, serde=self.serde)
        saver.is_setup = True
        return saver

    def get_next_version(self, current: str | None, channel: None) -> str:
        # Every checkpoint lists dozens of versions, and the stock ones take 50 bytes each. Their
        # random part tells branches' values apart, which SQLite stores in the checkpoint anyway.
        return f"{int(current or 0) + 1:08}"


@asynccontextmanager
async def open_database(folder: Path) -> AsyncIterator[Database]:
    path = folder / FILE_NAME
    with explained(folder):
        if not path.exists():
            # SQLite gives its side files the mode of the database.
            path.touch(mode=0o600)
        # A card is written only after a checkpoint. SQLite would take this for a new database.
        if (folder / CARD_NAME).exists() and not path.stat().st_size:
            raise damaged(folder, "it is empty")
        async with aiosqlite.connect(path) as connection:
            await migrate(connection)
            checkpointer = _Checkpointer(connection, serde=Serializer(folder))
            await checkpointer.setup()
            await connection.execute("PRAGMA synchronous = NORMAL")
            journal = SqliteJournal(connection, checkpointer.lock, Pulse(folder / "pulse"))
            yield Database(checkpointer, journal)
