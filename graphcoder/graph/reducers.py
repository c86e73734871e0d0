"""How writes change the state's channels.

A delta reducer that raises makes its thread unreadable for good, so these accept anything.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages

REWIND = "rewind_to"


def _listed(write: Any) -> list[Any]:
    return list(write) if isinstance(write, list | tuple) else [] if write is None else [write]


def _as_message(value: Any) -> BaseMessage:
    if isinstance(value, BaseMessage):
        return value
    try:
        return convert_to_messages([value])[0]
    except Exception:
        return HumanMessage(str(value))


def append_messages(history: list[Any], writes: Sequence[Any]) -> list[Any]:
    return append(history, writes, _as_message)


def append(
    items: list[Any], writes: Sequence[Any], read: Callable[[Any], Any] = lambda item: item
) -> list[Any]:
    items = list(items)
    for item in (item for write in writes for item in _listed(write)):
        if isinstance(item, dict) and isinstance(item.get(REWIND), int):
            del items[item[REWIND] :]
        else:
            items.append(read(item))
    return items


def merge(table: Any, write: Any) -> Any:
    return table | write if isinstance(write, dict) else table


def merge_all(table: Any, writes: Sequence[Any]) -> Any:
    for write in writes:
        table = merge(table, write)
    return {key: value for key, value in table.items() if value is not None}
