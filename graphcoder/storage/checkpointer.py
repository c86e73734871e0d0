"""LangGraph's SQLite checkpointer, on a thread of its own.

Its stock asynchronous one goes to and from that thread for every statement, and this once a call.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.sqlite import SqliteSaver

T = TypeVar("T")


class Clerk:
    """The one thread that uses a connection. It works in the order in which it is asked."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")

    async def do(self, work: Callable[..., T], *arguments: Any, **named: Any) -> T:
        """A cancel ends the wait, and not the work."""
        job = self._thread.submit(partial(work, *arguments, **named))
        return await asyncio.shield(asyncio.wrap_future(job))

    def dismiss(self) -> None:
        self._thread.shutdown(wait=False)


class Checkpointer(SqliteSaver):
    def __init__(
        self, connection: sqlite3.Connection, clerk: Clerk, serde: SerializerProtocol
    ) -> None:
        super().__init__(connection, serde=serde)
        self._clerk = clerk

    async def aget_tuple(self, *arguments: Any, **named: Any) -> CheckpointTuple | None:
        return await self._clerk.do(self.get_tuple, *arguments, **named)

    async def alist(self, *arguments: Any, **named: Any) -> AsyncIterator[CheckpointTuple]:
        for found in await self._clerk.do(lambda: [*self.list(*arguments, **named)]):
            yield found

    async def aget_delta_channel_history(self, **named: Any) -> Any:
        return await self._clerk.do(self.get_delta_channel_history, **named)

    async def aput(self, *arguments: Any, **named: Any) -> Any:
        return await self._clerk.do(self.put, *arguments, **named)

    async def aput_writes(self, *arguments: Any, **named: Any) -> None:
        await self._clerk.do(self.put_writes, *arguments, **named)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._clerk.do(self.delete_thread, thread_id)

    def get_next_version(self, current: str | None, channel: None) -> str:
        # Every checkpoint lists dozens of versions, and the stock ones take 50 bytes each. Their
        # random part tells branches' values apart, which SQLite stores in the checkpoint anyway.
        return f"{int(current or 0) + 1:08}"
