"""One thread's SQLite database: its checkpoints and its journal."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiosqlite
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from graphcoder.storage.catalog import CARD_NAME
from graphcoder.storage.failures import damaged, explained
from graphcoder.storage.journal import Journal, SqliteJournal
from graphcoder.storage.migrations import migrate

FILE_NAME = "thread.db"


@dataclass(frozen=True)
class Database:
    checkpointer: BaseCheckpointSaver[Any]
    journal: Journal


class _Serializer(JsonPlusSerializer):
    def __init__(self, folder: Path) -> None:
        # None admits LangGraph's own safe types only, so loading a checkpoint runs no code.
        super().__init__(allowed_msgpack_modules=None)
        self._folder = folder

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return super().loads_typed(data)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise damaged(self._folder, "a checkpoint cannot be decoded") from error


class _Checkpointer(AsyncSqliteSaver):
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
            checkpointer = _Checkpointer(connection, serde=_Serializer(folder))
            await checkpointer.setup()
            await connection.execute("PRAGMA synchronous = NORMAL")
            journal = SqliteJournal(connection, checkpointer.lock, folder / "pulse")
            yield Database(checkpointer, journal)
