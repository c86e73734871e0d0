"""Records that a call with effects has started or finished, so that it never runs twice.

A checkpoint is written after a step. The journal covers the time inside the step.
"""

import asyncio
import json
from typing import Any, Protocol

import aiosqlite

Entry = dict[str, Any]


class Journal(Protocol):
    async def read(self, key: str) -> Entry | None: ...

    async def begin(self, key: str, entry: Entry) -> None:
        """Record a start. Calls with effects run one at a time, so older entries are spent."""

    async def complete(self, key: str, entry: Entry) -> None: ...


class MemoryJournal:
    """For a graph that is run by a server with its own checkpointer."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    async def read(self, key: str) -> Entry | None:
        return self._entries.get(key)

    async def begin(self, key: str, entry: Entry) -> None:
        self._entries = {key: entry}

    async def complete(self, key: str, entry: Entry) -> None:
        self._entries[key] = entry


class SqliteJournal:
    def __init__(self, connection: aiosqlite.Connection, lock: asyncio.Lock) -> None:
        self._connection = connection
        self._lock = lock

    async def read(self, key: str) -> Entry | None:
        query = "SELECT entry FROM journal WHERE key = ?"
        async with self._lock:
            rows = list(await self._connection.execute_fetchall(query, (key,)))
        return dict(json.loads(rows[0][0])) if rows else None

    async def begin(self, key: str, entry: Entry) -> None:
        async with self._lock:
            # This one commit waits for the disk, and takes the checkpoints before it along.
            # So not even a power cut can make a started call look new.
            await self._connection.execute("PRAGMA synchronous = FULL")
            await self._connection.execute("DELETE FROM journal")
            await self._write(key, entry)
            await self._connection.execute("PRAGMA synchronous = NORMAL")

    async def complete(self, key: str, entry: Entry) -> None:
        async with self._lock:
            await self._write(key, entry)

    async def _write(self, key: str, entry: Entry) -> None:
        query = "INSERT OR REPLACE INTO journal VALUES (?, ?)"
        await self._connection.execute(query, (key, json.dumps(entry)))
        await self._connection.commit()
