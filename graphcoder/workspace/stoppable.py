"""Blocking work that a cancelled task must not leave running."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_thread(work: Callable[[], T], stop: Callable[[], None]) -> T:
    """A thread cannot be cancelled. So this calls `stop`, and waits until `work` has ended."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        stop()
        await asyncio.gather(working, return_exceptions=True)
        raise
