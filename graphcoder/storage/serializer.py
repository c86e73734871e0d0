"""Encodes checkpoints, and decodes them without running code."""

from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graphcoder.storage.failures import damaged


class Serializer(JsonPlusSerializer):
    def __init__(self, place: object) -> None:
        # None admits LangGraph's own safe types only.
        super().__init__(allowed_msgpack_modules=None)
        self._place = place

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        try:
            return super().loads_typed(data)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise damaged(self._place, "a checkpoint cannot be decoded") from error
