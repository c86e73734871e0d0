"""A thread's lock: an advisory lock, which the server frees when its connection ends.

All that the holder writes goes over that same connection. So whoever has lost the lock cannot
write any more, however late they learn of it.
"""

import asyncio
import hashlib
from collections.abc import Callable
from typing import TypeVar

import psycopg

from graphcoder.errors import GraphcoderError
from graphcoder.storage.postgres import failures
from graphcoder.storage.postgres.link import NAME_PREFIX, Connection, Link

T = TypeVar("T")

WATCH_SECONDS = 2.0

_HOLDER = """
    SELECT pid = pg_backend_pid() AS is_us, application_name AS name
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = %s
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class Lock:
    def __init__(self, link: Link, thread: str) -> None:
        self.link = link
        self.thread = thread
        self._failure: GraphcoderError | None = None

    def take(self, connection: Connection) -> bool:
        [row] = connection.execute("SELECT pg_try_advisory_lock(%s) AS got", [_key(self.thread)])
        return bool(row["got"])

    def release(self) -> None:
        key = _key(self.thread)
        try:
            self.link.run(lambda link: link.execute("SELECT pg_advisory_unlock(%s)", [key]))
        except GraphcoderError:
            self.link.close()

    def confirm(self, connection: Connection) -> None:
        """A pooler may have swapped the connection behind ours."""
        row = connection.execute(_HOLDER, [_key(self.thread)]).fetchone()
        if not (row and row["is_us"]):
            self._failure = failures.lock_lost(self.thread)
            raise self._failure

    async def watch(self, stop: Callable[[], None]) -> None:
        """Calls `stop` once the lock is gone, since another machine can then take over."""
        try:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                await self.arun(self.confirm)
        except GraphcoderError:
            stop()

    def run(self, work: Callable[[Connection], T]) -> T:
        return self.link.run(lambda connection: self._unless_failed(connection, work))

    async def arun(self, work: Callable[[Connection], T]) -> T:
        return await self.link.arun(lambda connection: self._unless_failed(connection, work))

    def _unless_failed(self, connection: Connection, work: Callable[[Connection], T]) -> T:
        """A checkpoint that followed a refused write would leave a hole in the history."""
        if self._failure:
            raise self._failure
        try:
            return work(connection)
        except psycopg.Error as error:
            if not connection.closed:
                self._failure = failures.refused(self.link.address, error)
            raise


def holder(connection: Connection, thread: str) -> str | None:
    """The machine that holds the thread, or "" if its name is unknown. None if it is free."""
    row = connection.execute(_HOLDER, [_key(thread)]).fetchone()
    if row is None:
        return None
    name = row["name"] or ""
    return name.removeprefix(NAME_PREFIX) if name.startswith(NAME_PREFIX) else ""


def _key(thread: str) -> int:
    return int.from_bytes(hashlib.sha256(f"graphcoder\0{thread}".encode()).digest()[:8]) >> 1
