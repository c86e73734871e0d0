"""What both stores build on LangGraph's checkpointers: the encoding, and an asynchronous front."""

import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graphcoder.storage.disk import damaged
from graphcoder.storage.journal import Journal

T = TypeVar("T")
Saver = BaseCheckpointSaver[str]

_DEFLATED = "+zlib"
_DEFLATED_FROM = 64 * 1024
"""LangGraph's periodic copy of the whole history is this large, and is stored twice."""


@dataclass(frozen=True)
class Database:
    """One thread's part of a store, opened."""

    checkpointer: Saver
    journal: Journal


class AsyncCheckpointer(Saver, ABC):
    """Runs a blocking checkpointer on the thread that owns its connection.

    LangGraph's own asynchronous ones go to that thread for every statement, and this once a step:
    a node's writes wait for the checkpoint that follows them.
    """

    @cached_property
    def _waiting(self) -> defaultdict[str, list[Callable[[Saver], None]]]:
        return defaultdict(list)

    @abstractmethod
    async def run(self, work: Callable[[Saver], T], writes_to: RunnableConfig | None = None) -> T:
        """Call `work` with the blocking checkpointer. A write names its thread in `writes_to`."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.run(lambda saver: saver.get_tuple(config))

    async def alist(self, *arguments: Any, **named: Any) -> AsyncIterator[CheckpointTuple]:
        for found in await self.run(lambda saver: [*saver.list(*arguments, **named)]):
            yield found

    async def aget_delta_channel_history(self, **named: Any) -> Any:
        return await self.run(lambda saver: saver.get_delta_channel_history(**named))

    async def aput(self, config: RunnableConfig, *arguments: Any, **named: Any) -> RunnableConfig:
        return await self._after_writes(
            config, lambda saver: saver.put(config, *arguments, **named)
        )

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], *rest: Any, **named: Any
    ) -> None:
        def put(saver: Saver) -> None:
            saver.put_writes(config, writes, *rest, **named)

        if any(channel in WRITES_IDX_MAP for channel, _ in writes):
            # No checkpoint follows an interrupt or an error.
            await self._after_writes(config, put)
        else:
            self._waiting[config["configurable"]["thread_id"]].append(put)

    async def _after_writes(self, config: RunnableConfig, last: Callable[[Saver], T]) -> T:
        waiting = self._waiting.pop(config["configurable"]["thread_id"], [])

        def work(saver: Saver) -> T:
            for put in waiting:
                put(saver)
            return last(saver)

        return await self.run(work, config)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.run(lambda saver: saver.delete_thread(thread_id))


class Serializer(JsonPlusSerializer):
    """Encodes checkpoints, and decodes them without running code."""

    def __init__(self, place: object) -> None:
        # None admits LangGraph's own safe types only.
        super().__init__(allowed_msgpack_modules=None)
        self._place = place

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = super().dumps_typed(obj)
        if len(data) < _DEFLATED_FROM:
            return kind, data
        return kind + _DEFLATED, zlib.compress(data, 1)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, blob = data
        try:
            plain = zlib.decompress(blob) if kind.endswith(_DEFLATED) else blob
            return super().loads_typed((kind.removesuffix(_DEFLATED), plain))
        except (ValueError, TypeError, NotImplementedError, zlib.error) as error:
            raise damaged(self._place, "a checkpoint cannot be decoded") from error
