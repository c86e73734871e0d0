"""One connection to the server, the threads' locks that it holds, and its errors.

A connection has a thread of its own that runs its work in order. So plain code and any number of
event loops can share it, and no wait for the server is endless.
"""

import asyncio
import hashlib
import json
import os
import re
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row
from psycopg.types.json import set_json_dumps

from graphcoder.config.storage_url import Address
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.redaction import redact
from graphcoder.storage.store import this_machine
from graphcoder.text import one_line

T = TypeVar("T")
Connection = psycopg.Connection[DictRow]

ANSWER_SECONDS = 30
_NAME_PREFIX = "graphcoder on "

_UNLESS_GIVEN = {
    "connect_timeout": 4,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# The server frees the locks of a machine that has vanished after 30 s, well after that machine
# has given up. A connection that holds locks may be idle for as long as a person thinks.
_SESSION = {
    "search_path": "graphcoder",
    "tcp_keepalives_idle": "15",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "idle_session_timeout": "0",
    "default_transaction_isolation": "read committed",
}
_SET = """SELECT set_config(key, value, false) FROM json_each_text(%s)
    WHERE current_setting(key, true) IS NOT NULL"""

WATCH_SECONDS = 2.0

_HOLDER = """
    SELECT pid = pg_backend_pid() AS is_us, application_name AS name
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = %s
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

_PREAMBLE = re.compile(r"(connection (failed|is bad): )?(connection to server .*? failed: )?")
# libpq gives no code for a refused connection, only the server's words.
_REFUSALS = {
    r"password|authentication|role .* (does not exist|is not permitted)|pg_hba": (
        "Check the user and the password in `storage_url`, and that the server admits them."
    ),
    r"database .* does not exist": "Create it with `createdb`, or correct `storage_url`.",
    r"too many|connection slots": "Try again later, or raise the server's max_connections.",
    r"SSL|certificate": "Check `sslmode` and the certificates that `storage_url` names.",
}
_UNREACHABLE = "Check that the server runs, and the host and port in `storage_url`."
_UNENCODABLE = "its host is no valid name, or a % escape in it is not UTF-8"
_RESUME = "Its finished steps are kept."
_BY_CODE = {
    "42501": "Have the user granted CREATE on the database, or given the schema `graphcoder`.",
    "25006": "Point `storage_url` at a server that takes writes, not at a replica.",
    "53100": f"Free some space on the server, then resume the thread. {_RESUME}",
    "22P05": "Use a database whose encoding is UTF8.",
}


class LostError(GraphcoderError):
    """The connection has ended, and its locks with it."""

    def __init__(self, address: Address, why: psycopg.Error | str) -> None:
        super().__init__(
            f"The connection to {address.url} was lost: {_words(why)}.",
            f"Once the server answers, resume the thread. {_RESUME}",
        )


class Link:
    """A connection and its thread. It never reconnects, because its locks would be gone."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._connection = _connect(address)
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._worker = ThreadPoolExecutor(1, "graphcoder-postgres")
        self._end = ""
        self._is_working = False
        self.run(lambda connection: connection.execute(_SET, [json.dumps(_SESSION)]))

    @property
    def is_alive(self) -> bool:
        return not self._end

    def run(self, work: Callable[[Connection], T]) -> T:
        try:
            return self._submit(work).result(ANSWER_SECONDS)
        except TimeoutError:
            raise self._give_up() from None

    async def arun(self, work: Callable[[Connection], T]) -> T:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await asyncio.wrap_future(self._submit(work))
        except TimeoutError:
            raise self._give_up() from None

    def close(self, why: str = "it was closed") -> None:
        if self._end:
            return
        self._end = why
        if self._is_working:
            # This wakes the worker, which would otherwise keep the process from exiting.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(RuntimeError):  # The interpreter is exiting, and its threads have ended.
            self._worker.submit(self._connection.close)
            self._worker.submit(self._socket.close)
        self._worker.shutdown(wait=False)

    def _give_up(self) -> LostError:
        self.close(f"no answer came within {ANSWER_SECONDS} s")
        return LostError(self.address, self._end)

    def _submit(self, work: Callable[[Connection], T]) -> Future[T]:
        try:
            return self._worker.submit(self._perform, work)
        except RuntimeError:
            raise LostError(self.address, self._end or "it was closed") from None

    def _perform(self, work: Callable[[Connection], T]) -> T:
        self._is_working = True
        try:
            if not self._end:
                return work(self._connection)
        except psycopg.Error as error:
            if not self._connection.closed:
                raise _refused(self.address, error) from error
            self.close(str(error))
        finally:
            self._is_working = False
        raise LostError(self.address, self._end)


def _connect(address: Address) -> Connection:
    own = {"client_encoding": "UTF8", "application_name": _NAME_PREFIX + this_machine()}
    try:
        given: dict[str, Any] = _UNLESS_GIVEN | conninfo_to_dict(address.url) | own
        given.update(address.passwords)
        connection = psycopg.connect(autocommit=True, row_factory=dict_row, **given)
    except (psycopg.Error, UnicodeError) as error:
        # The cause is dropped because it holds the connection's parameters.
        raise _not_connected(address, error) from None
    # A database in SQL_ASCII, as initdb makes without a locale, takes UTF-8 but no \u escapes.
    set_json_dumps(partial(json.dumps, ensure_ascii=False), connection)
    return connection


class Lock:
    """A thread's advisory lock, which the server frees when its connection ends.

    All that the holder writes goes over that same connection. So whoever has lost the lock cannot
    write any more, however late they learn of it.
    """

    def __init__(self, link: Link, thread: str) -> None:
        self.link = link
        self.thread = thread
        self._key = _key(thread)
        self._failure: GraphcoderError | None = None

    def take(self, connection: Connection) -> bool:
        [row] = connection.execute("SELECT pg_try_advisory_lock(%s) AS got", [self._key])
        return bool(row["got"])

    def release(self) -> None:
        try:
            self.link.run(lambda link: link.execute("SELECT pg_advisory_unlock(%s)", [self._key]))
        except GraphcoderError:
            self.link.close()

    def confirm(self, connection: Connection) -> None:
        """Raise unless the lock is still held. A pooler may have swapped the connection."""
        row = connection.execute(_HOLDER, [self._key]).fetchone()
        if not (row and row["is_us"]):
            self._failure = GraphcoderError(
                f"The lock on thread {self.thread} was lost, so the run has stopped.",
                "Resume it. If `storage_url` leads through a pooler, that must pool by session.",
            )
            raise self._failure

    async def watch(self, stop: Callable[[], None]) -> None:
        """Call `stop` once the lock is gone, since another machine can then take over."""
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
        # A checkpoint that followed a refused write would leave a hole in the history.
        if self._failure:
            raise self._failure
        try:
            return work(connection)
        except psycopg.Error as error:
            if not connection.closed:
                self._failure = _refused(self.link.address, error)
            raise


def lock_holder(connection: Connection, thread: str) -> str | None:
    """Return the machine that holds the thread: "" if it is unknown, None if the thread is free."""
    row = connection.execute(_HOLDER, [_key(thread)]).fetchone()
    if row is None:
        return None
    name = row["name"] or ""
    return name.removeprefix(_NAME_PREFIX) if name.startswith(_NAME_PREFIX) else ""


def _key(thread: str) -> int:
    return int.from_bytes(hashlib.sha256(f"graphcoder\0{thread}".encode()).digest()[:8]) >> 1


def _not_connected(address: Address, error: psycopg.Error | UnicodeError) -> GraphcoderError:
    why = _UNENCODABLE if isinstance(error, UnicodeError) else _words(error)
    if isinstance(error, psycopg.ProgrammingError | UnicodeError):
        return UsageError(f"`storage_url` is wrong: {why}.", "Correct it, or remove it.")
    remedies = (remedy for words, remedy in _REFUSALS.items() if re.search(words, why))
    cause = f"Cannot connect to {address.url}: {why}."
    return GraphcoderError(cause, next(remedies, _UNREACHABLE))


def _refused(address: Address, error: psycopg.Error) -> GraphcoderError:
    remedy = _BY_CODE.get(error.sqlstate or "", f"See the server's log, then try again. {_RESUME}")
    return GraphcoderError(f"Cannot use {address.url}: {_words(error)}.", remedy)


def _words(error: psycopg.Error | str) -> str:
    first = _PREAMBLE.sub("", str(error).strip().partition("\n")[0], count=1)
    return one_line(redact(first.removeprefix("FATAL:")), 200).rstrip(".")
