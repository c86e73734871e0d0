"""The shared list of threads and their locks, over the few connections that a process has."""

import atexit
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from pathlib import Path
from typing import Any, TypeVar

from psycopg.rows import DictRow

from graphcoder.config.storage_url import Address, parse
from graphcoder.errors import GraphcoderError
from graphcoder.storage.catalog import busy
from graphcoder.storage.machine import this_machine
from graphcoder.storage.postgres import locks, schema
from graphcoder.storage.postgres.failures import LostError
from graphcoder.storage.postgres.link import Connection, Link
from graphcoder.text import count

T = TypeVar("T")
StoredCard = dict[str, Any]

MOST_CONNECTIONS = 4
_PAUSES = (0, 0.05, 0.15)
"""The server takes a moment to notice that a lock's holder was killed."""

_CARDS = """
    SELECT card, cards.updated, places.workspace FROM cards
    LEFT JOIN places ON places.thread = cards.thread AND machine = %s"""
# By the server's clock, because those of the machines differ.
_SAVE = """
    WITH saved AS (
        INSERT INTO cards VALUES (%(thread)s, %(card)s, now())
        ON CONFLICT (thread) DO UPDATE SET card = excluded.card, updated = now())
    INSERT INTO places SELECT %(thread)s, %(machine)s, %(workspace)s, now() WHERE %(is_here)s
    ON CONFLICT (thread, machine) DO UPDATE SET workspace = excluded.workspace, updated = now()"""
_OWN_TABLES = ("cards", "places", "journal", "names")
_CHECKPOINT_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


class SharedStore:
    """Every method blocks, and raises GraphcoderError. Any thread may call them."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.has_checkpoint_tables = False
        self._id = ""
        self._links: list[Link] = []
        self._held: dict[str, locks.Lock] = {}
        self._guard = threading.RLock()
        self._refusal: tuple[float, GraphcoderError] | None = None

    @property
    def id(self) -> str:
        if not self._id:
            self._link()
        return self._id

    def run(self, work: Callable[[Connection], T], thread: str | None = None) -> T:
        """Under the thread's lock, if this process holds it."""
        if lock := self._held.get(thread or ""):
            return lock.run(work)
        return self._past_dead_links(lambda: self._link().run(work))

    def lock_of(self, thread: str) -> locks.Lock:
        return self._held[thread]

    @contextmanager
    def locked(self, thread: str) -> Iterator[None]:
        lock = self._acquire(thread)
        try:
            lock.run(schema.check_format)
            yield
        finally:
            lock.release()
            del self._held[thread]

    def is_busy(self, thread: str) -> bool:
        return self.run(lambda connection: locks.holder(connection, thread)) is not None

    def exists(self, thread: str) -> bool:
        return bool(self._rows("SELECT 1 FROM names WHERE thread = %s LIMIT 1", [thread], thread))

    def save_card(self, card: StoredCard) -> None:
        values = {
            "thread": card["id"],
            "card": json.dumps(card),
            "machine": this_machine(),
            "workspace": os.fsencode(card["workspace"]),
            "is_here": card["machine"] == this_machine(),
        }
        self.run(lambda connection: connection.execute(_SAVE, values), card["id"])

    def card_of(self, thread: str) -> StoredCard | None:
        """With the thread's folder on this machine, if it has had one."""
        rows = self._rows(f"{_CARDS} WHERE cards.thread = %s", [this_machine(), thread], thread)
        if not rows:
            return None
        here = rows[0]["workspace"]
        return _card(rows[0]) | ({"workspace": os.fsdecode(here)} if here else {})

    def cards(self, workspace: Path | None) -> list[StoredCard]:
        """Latest first. The same path on another machine is another folder."""
        query, values = f"{_CARDS} ORDER BY cards.updated DESC", list[Any]([this_machine()])
        if workspace:
            query = f"{_CARDS} WHERE places.workspace = %s ORDER BY places.updated DESC"
            values.append(os.fsencode(workspace))
        return [_card(row) for row in self._rows(query, values)]

    def remove(self, thread: str) -> None:
        def delete(connection: Connection) -> None:
            names = "SELECT name FROM names WHERE thread = %s"
            with connection.transaction():
                for table in _CHECKPOINT_TABLES:
                    query = f"DELETE FROM {table} WHERE thread_id = ANY(ARRAY({names}))"
                    connection.execute(query, [thread])
                for table in _OWN_TABLES:
                    connection.execute(f"DELETE FROM {table} WHERE thread = %s", [thread])

        self.run(delete, thread)

    def describe(self) -> str:
        query = """SELECT split_part(current_setting('server_version'), ' ', 1) AS server,
            (SELECT version FROM format), (SELECT count(*) FROM cards)"""
        [row] = self._rows(query, [])
        held = f"{count(row['count'], 'thread')} in format {row['version']}"
        return f"{self.address.url}, PostgreSQL {row['server']}, with {held}"

    def close(self) -> None:
        for link in self._links:
            link.close()

    def _rows(self, query: str, values: list[Any], thread: str | None = None) -> list[DictRow]:
        return self.run(lambda connection: connection.execute(query, values).fetchall(), thread)

    def _acquire(self, thread: str) -> locks.Lock:
        for pause in _PAUSES:
            time.sleep(pause)
            if lock := self._past_dead_links(lambda: self._try(thread)):
                return lock
        machine = self.run(lambda connection: locks.holder(connection, thread))
        raise busy(thread, f" on {machine}" if machine and machine != this_machine() else "")

    def _past_dead_links(self, attempt: Callable[[], T]) -> T:
        """A connection may have died while it was idle, and so may each of the others."""
        for _ in [link for link in self._links if link.is_alive]:
            with suppress(LostError):
                return attempt()
        return attempt()

    def _try(self, thread: str) -> locks.Lock | None:
        asked = time.monotonic()
        with self._guard:
            # The server would grant a lock twice to one connection.
            if thread in self._held:
                return None
            lock = self._held[thread] = locks.Lock(self._link_for_lock(asked), thread)
        is_taken = False
        try:
            is_taken = lock.link.run(lock.take)
        finally:
            if not is_taken:
                del self._held[thread]
        return lock if is_taken else None

    def _link_for_lock(self, asked: float) -> Link:
        self._link(asked)
        used = [lock.link for lock in list(self._held.values())]
        quietest = min(self._links, key=used.count)
        if quietest in used and len(self._links) < MOST_CONNECTIONS:
            # On a server that is full, the connections that there are will do.
            with suppress(GraphcoderError):
                return self._connect(asked)
        return quietest

    def _link(self, asked: float | None = None) -> Link:
        asked = asked or time.monotonic()
        with self._guard:
            self._links = [link for link in self._links if link.is_alive]
            return self._links[0] if self._links else self._connect(asked)

    def _connect(self, asked: float) -> Link:
        # Those who queued behind a failed attempt do not each wait for one of their own.
        if self._refusal and self._refusal[0] > asked:
            raise self._refusal[1]
        link = None
        try:
            link = Link(self.address)
            self._id = link.run(schema.migrate)
        except GraphcoderError as error:
            if link:
                link.close()
            self._refusal = (time.monotonic(), error)
            raise
        self._links.append(link)
        return link


def _card(row: DictRow) -> StoredCard:
    return {**json.loads(row["card"]), "updated": row["updated"].astimezone(UTC).isoformat()}


_stores: dict[tuple[str, str], SharedStore] = {}
# A forked child has the connections, but not the threads that serve them.
os.register_at_fork(after_in_child=_stores.clear)


def store_at(url: str) -> SharedStore:
    """Nothing connects until it is used."""
    return _stores.setdefault((url, this_machine()), SharedStore(parse(url)))


@atexit.register
def close_all() -> None:
    while _stores:
        _stores.popitem()[1].close()
