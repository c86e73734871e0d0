"""Saves a step the work on all earlier messages, which would make a long turn quadratic."""

import weakref
from collections.abc import Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_WORTH_KEEPING = 8


class PrefixCache(Generic[T]):
    """Caches what was worked out for a list, under its first item and for as long as that lives.

    So a value must not hold that item. The items must not change. `terms` is whatever else the work
    depends on.
    """

    def __init__(self) -> None:
        self._kept: dict[int, tuple[list[object], object, T]] = {}

    def find(self, items: Sequence[object], terms: object) -> tuple[int, T] | None:
        """Return the length of the kept list that `items` begins with, and its value."""
        if not items or (kept := self._kept.get(id(items[0]))) is None:
            return None
        others, kept_terms, value = kept
        length = 1 + len(others)
        is_same = kept_terms == terms and list(items[1:length]) == others
        return (length, value) if is_same else None

    def keep(self, items: Sequence[object], terms: object, value: T) -> None:
        if len(items) < _WORTH_KEEPING:
            return
        if (key := id(items[0])) not in self._kept:
            weakref.finalize(items[0], self._kept.pop, key, None).atexit = False
        self._kept[key] = (list(items[1:]), terms, value)
