"""One connection, with a thread of its own that runs its work in order.

So plain code and any number of event loops can share it, and no wait for the server is endless.
"""

import asyncio
import json
import os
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
from graphcoder.storage.machine import this_machine
from graphcoder.storage.postgres import failures

T = TypeVar("T")
Connection = psycopg.Connection[DictRow]

ANSWER_SECONDS = 30
NAME_PREFIX = "graphcoder on "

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


class Link:
    """It never connects again, because the locks that it held would be gone."""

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

    def _give_up(self) -> failures.LostError:
        self.close(f"no answer came within {ANSWER_SECONDS} s")
        return failures.LostError(self.address, self._end)

    def _submit(self, work: Callable[[Connection], T]) -> Future[T]:
        try:
            return self._worker.submit(self._perform, work)
        except RuntimeError:
            raise failures.LostError(self.address, self._end or "it was closed") from None

    def _perform(self, work: Callable[[Connection], T]) -> T:
        self._is_working = True
        try:
            if not self._end:
                return work(self._connection)
        except psycopg.Error as error:
            if not self._connection.closed:
                raise failures.refused(self.address, error) from error
            self.close(str(error))
        finally:
            self._is_working = False
        raise failures.LostError(self.address, self._end)


def _connect(address: Address) -> Connection:
    own = {"client_encoding": "UTF8", "application_name": NAME_PREFIX + this_machine()}
    try:
        given: dict[str, Any] = _UNLESS_GIVEN | conninfo_to_dict(address.url) | own
        given.update(address.passwords)
        connection = psycopg.connect(autocommit=True, row_factory=dict_row, **given)
    except (psycopg.Error, UnicodeError) as error:
        # The cause is dropped because it holds the connection's parameters.
        raise failures.not_connected(address, error) from None
    # A database in SQL_ASCII, as initdb makes without a locale, takes UTF-8 but no \u escapes.
    set_json_dumps(partial(json.dumps, ensure_ascii=False), connection)
    return connection
