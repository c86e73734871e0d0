"""Records that a call with effects has started or finished, so that it never runs twice.

A checkpoint is written after a step. The journal covers the time inside the step.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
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


class Heartbeat:
    """A file that is touched while a call runs, by the clock that also dates the user's files."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "pulse"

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
