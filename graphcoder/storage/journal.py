"""Records that a call with effects has started or finished, so that it never runs twice.

A checkpoint is written after a step. The journal covers the time inside the step.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

Entry = dict[str, Any]

HEARTBEAT_SECONDS = 0.02
ELSEWHERE = "elsewhere"
"""An entry that another machine wrote has that machine's name under this key."""


class Journal(Protocol):
    async def read(self, key: str) -> Entry | None: ...

    async def write(self, key: str, entry: Entry) -> None: ...

    def running(self, key: str, entry: Entry) -> AbstractAsyncContextManager[None]:
        """Record a start. Calls with effects run one at a time, so older entries are spent."""

    def last_alive_ns(self) -> int:
        """Return when a call was last known to be running, by the file system's clock."""


class MemoryJournal:
    """The journal of a server with its own checkpointer. It covers a cancelled run, not a crash."""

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


class StoredJournal(ABC):
    """A journal in a store's database, which outlasts a crash.

    While a call runs it keeps touching a file, by the clock that also dates the user's files.
    """

    def __init__(self, folder: Path) -> None:
        self._heartbeat = folder / "pulse"

    @abstractmethod
    async def write(self, key: str, entry: Entry, *, alone: bool = False) -> None:
        """Store an entry. With `alone` it replaces all others, and is on disk afterwards."""

    @asynccontextmanager
    async def running(self, key: str, entry: Entry) -> AsyncIterator[None]:
        await self.write(key, entry, alone=True)
        beating = asyncio.create_task(self._beat())
        try:
            yield
        finally:
            beating.cancel()

    def last_alive_ns(self) -> int:
        try:
            return self._heartbeat.stat().st_mtime_ns
        except OSError:
            return 0

    async def _beat(self) -> None:
        while True:
            with suppress(OSError):
                self._heartbeat.touch(mode=0o600)
            await asyncio.sleep(HEARTBEAT_SECONDS)
