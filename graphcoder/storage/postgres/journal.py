"""The journal of effects, written over the connection that holds the thread's lock."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from graphcoder.storage.journal import ELSEWHERE, Entry, Pulse
from graphcoder.storage.machine import this_machine
from graphcoder.storage.postgres.link import Connection
from graphcoder.storage.postgres.locks import Lock

_READ = "SELECT machine, entry FROM journal WHERE thread = %s AND key = %s"
_WRITE = """INSERT INTO journal VALUES (%s, %s, %s, %s)
    ON CONFLICT (thread, key) DO UPDATE SET machine = excluded.machine, entry = excluded.entry"""


class PostgresJournal:
    def __init__(self, lock: Lock, pulse: Pulse) -> None:
        self._lock = lock
        self._pulse = pulse

    async def read(self, key: str) -> Entry | None:
        values = [self._lock.thread, key]
        row = await self._lock.arun(lambda connection: connection.execute(_READ, values).fetchone())
        if row is None:
            return None
        entry: Entry = json.loads(row["entry"])
        return entry if row["machine"] == this_machine() else entry | {ELSEWHERE: row["machine"]}

    async def write(self, key: str, entry: Entry) -> None:
        await self._write(key, entry, alone=False)

    @asynccontextmanager
    async def running(self, key: str, entry: Entry) -> AsyncIterator[None]:
        await self._write(key, entry, alone=True)
        with self._pulse.beating():
            yield

    def last_alive_ns(self) -> int:
        return self._pulse.last_ns()

    async def _write(self, key: str, entry: Entry, *, alone: bool) -> None:
        values = [self._lock.thread, key, this_machine(), json.dumps(entry)]

        def write(connection: Connection) -> None:
            with connection.transaction():
                self._lock.confirm(connection)
                if alone:
                    connection.execute("DELETE FROM journal WHERE thread = %s", values[:1])
                connection.execute(_WRITE, values)

        await self._lock.arun(write)
