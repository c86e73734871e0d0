"""Encodes checkpoints, and decodes them without running code."""

import zlib
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graphcoder.storage.failures import damaged

_DEFLATED = "+zlib"
_DEFLATED_FROM = 64 * 1024
"""Mostly for LangGraph's periodic copy of the whole history, the one thing that is stored twice."""


class Serializer(JsonPlusSerializer):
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
