"""One thread's SQLite database: its checkpoints and its journal."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from graphcoder.storage.catalog import CARD_NAME, FILE_NAME
from graphcoder.storage.checkpointer import Checkpointer, Clerk
from graphcoder.storage.failures import damaged, explained
from graphcoder.storage.journal import Journal, Pulse, SqliteJournal
from graphcoder.storage.migrations import migrate
from graphcoder.storage.serializer import Serializer


@dataclass(frozen=True)
class Database:
    checkpointer: BaseCheckpointSaver[Any]
    journal: Journal


@asynccontextmanager
async def open_database(folder: Path) -> AsyncIterator[Database]:
    clerk, opened = Clerk(), ExitStack()
    with explained(folder):
        try:
            yield await clerk.do(_open, folder, clerk, opened)
        finally:
            try:
                await clerk.do(opened.close)
            finally:
                clerk.dismiss()


def _open(folder: Path, clerk: Clerk, opened: ExitStack) -> Database:
    path = folder / FILE_NAME
    if not path.exists():
        # SQLite gives its side files the mode of the database.
        path.touch(mode=0o600)
    # A card is written only after a checkpoint. SQLite would take this for a new database.
    if (folder / CARD_NAME).exists() and not path.stat().st_size:
        raise damaged(folder, "it is empty")
    connection = opened.enter_context(closing(sqlite3.connect(path)))
    migrate(connection)
    connection.execute("PRAGMA synchronous = NORMAL")
    checkpointer = Checkpointer(connection, clerk, Serializer(folder))
    checkpointer.setup()
    return Database(checkpointer, SqliteJournal(connection, clerk, Pulse(folder / "pulse")))
