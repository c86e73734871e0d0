"""LangGraph's PostgreSQL checkpointer, run on the connection that holds the thread's lock."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.postgres import PostgresSaver

from graphcoder.storage.postgres.link import Connection
from graphcoder.storage.postgres.locks import Lock
from graphcoder.storage.postgres.store import SharedStore
from graphcoder.storage.serializer import Serializer

T = TypeVar("T")


@dataclass(frozen=True)
class _Text:
    """LangGraph puts a plain string into JSONB, which holds no NUL. This goes into a blob."""

    text: str


class _Serializer(Serializer):
    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        return super().dumps_typed(value.text if isinstance(value, _Text) else value)


class Checkpointer(BaseCheckpointSaver[str]):
    def __init__(self, store: SharedStore, thread: str, lock: Lock | None) -> None:
        """Without a lock it is only for reading."""
        super().__init__(serde=_Serializer(store.address.url))
        self._store = store
        self._thread = thread
        self._lock = lock
        self._names: set[str] = set()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._run(lambda saver: saver.get_tuple(config))

    async def alist(
        self, config: RunnableConfig | None, **narrowed: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for found in await self._run(lambda saver: [*saver.list(config, **narrowed)]):
            yield found

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._run(
            lambda saver: saver.get_delta_channel_history(config=config, channels=channels)
        )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        stored = checkpoint.copy()
        stored["channel_values"] = {
            name: _Text(value) if isinstance(value, str) and value else value
            for name, value in checkpoint["channel_values"].items()
        }
        return await self._run(
            lambda saver: saver.put(config, stored, metadata, new_versions), config
        )

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._run(lambda saver: saver.put_writes(config, writes, task_id, task_path), config)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._run(lambda saver: saver.delete_thread(thread_id))

    def get_next_version(self, current: str | None, channel: None) -> str:
        # Every checkpoint lists dozens of versions, and the stock ones take 50 bytes each.
        # Values are stored by version, so the random part keeps those of two branches apart.
        return f"{int((current or '0').partition('.')[0]) + 1:08}.{secrets.token_hex(3)}"

    def _run(
        self, work: Callable[[PostgresSaver], T], writes_to: RunnableConfig | None = None
    ) -> Awaitable[T]:
        def on(connection: Connection) -> T:
            if writes_to:
                self._claim(connection, str(writes_to["configurable"]["thread_id"]))
            return work(PostgresSaver(connection, serde=self.serde))

        return self._lock.arun(on) if self._lock else asyncio.to_thread(self._store.run, on)

    def _claim(self, connection: Connection, name: str) -> None:
        """What is stored under this name goes when the thread is deleted."""
        if name not in self._names:
            query = "INSERT INTO names VALUES (%s, %s) ON CONFLICT DO NOTHING"
            connection.execute(query, [self._thread, name])
            self._names.add(name)
