"""Records that a call with effects has started or finished, so that it never runs twice.

A checkpoint is written after a step. The journal covers the time inside the step.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from graphcoder.storage.checkpointer import Clerk

Entry = dict[str, Any]

HEARTBEAT_SECONDS = 0.02
ELSEWHERE = "elsewhere"
"""In an entry that was read: the other machine that wrote it, and that has its snapshots."""


class Journal(Protocol):
    async def read(self, key: str) -> Entry | None: ...

    async def write(self, key: str, entry: Entry) -> None: ...

    def running(self, key: str, entry: Entry) -> AbstractAsyncContextManager[None]:
        """Record a start. Calls with effects run one at a time, so older entries are spent."""

    def last_alive_ns(self) -> int:
        """When the last call was last known to be running, by the file system's clock."""


class MemoryJournal:
    """For a server that has its own checkpointer. It covers a cancelled run, not a crash."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._alive_ns = 0

    async def read(self, key: str) -> Entry | None:
        return self._entries.get(key)

    async def write(self, key: str, entry: Entry) -> None:
        self._entries[key] = dict(entry)

    @asynccontextmanager
    async def running(self, key: str, entry: Entry) -> AsyncIterator[None]:
        self._entries = {key: dict(entry)}
        try:
            yield
        finally:
            self._alive_ns = time.time_ns()

    def last_alive_ns(self) -> int:
        return self._alive_ns


class Pulse:
    """A file that is touched while a call runs, by the clock that also dates the user's files."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def beating(self) -> Iterator[None]:
        task = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            task.cancel()

    async def _beat(self) -> None:
        while True:
            with suppress(OSError):
                self._path.touch(mode=0o600)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def last_ns(self) -> int:
        try:
            return self._path.stat().st_mtime_ns
        except OSError:
            return 0


class SqliteJournal:
    def __init__(self, connection: sqlite3.Connection, clerk: Clerk, pulse: Pulse) -> None:
        self._connection = connection
        self._clerk = clerk
        self._pulse = pulse

    async def read(self, key: str) -> Entry | None:
        query = "SELECT entry FROM journal WHERE key = ?"
        rows = await self._clerk.do(lambda: self._connection.execute(query, (key,)).fetchall())
        return dict(json.loads(rows[0][0])) if rows else None

    async def write(self, key: str, entry: Entry) -> None:
        await self._clerk.do(self._write, key, json.dumps(entry))

    @asynccontextmanager
    async def running(self, key: str, entry: Entry) -> AsyncIterator[None]:
        await self._clerk.do(self._start, key, json.dumps(entry))
        with self._pulse.beating():
            yield

    def last_alive_ns(self) -> int:
        return self._pulse.last_ns()

    def _start(self, key: str, entry: str) -> None:
        # This one commit waits for the disk, and takes the checkpoints before it along.
        # So not even a power cut can make a started call look new.
        self._connection.execute("PRAGMA synchronous = FULL")
        self._connection.execute("DELETE FROM journal")
        self._write(key, entry)
        self._connection.execute("PRAGMA synchronous = NORMAL")

    def _write(self, key: str, entry: str) -> None:
        self._connection.execute("INSERT OR REPLACE INTO journal VALUES (?, ?)", (key, entry))
        self._connection.commit()
