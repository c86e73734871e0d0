"""Saves a step the work on all earlier messages, which would make a long turn quadratic."""

import threading
from collections.abc import Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_KEPT = 64
_WORTH_KEEPING = 8


class Prefixes(Generic[T]):
    """What was worked out for the latest lists, each of which is known by its first item.

    The items must not change. `terms` is whatever else the work depends on.
    """

    def __init__(self) -> None:
        self._kept: dict[int, tuple[list[object], object, T]] = {}
        self._lock = threading.Lock()

    def find(self, items: Sequence[object], terms: object) -> tuple[int, T] | None:
        """The length of the kept list that `items` begins with, and what was kept for it."""
        if not items or (kept := self._kept.get(id(items[0]))) is None:
            return None
        start, kept_terms, value = kept
        is_same = kept_terms == terms and list(items[: len(start)]) == start
        return (len(start), value) if is_same else None

    def keep(self, items: Sequence[object], terms: object, value: T) -> None:
        if len(items) < _WORTH_KEEPING:
            return
        with self._lock:
            self._kept.pop(id(items[0]), None)
            self._kept[id(items[0])] = (list(items), terms, value)
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
