"""The live side of a run, which is no part of its state: events, cancellation and the journal."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from langgraph.config import get_config, get_stream_writer

from graphcoder.events import Event
from graphcoder.storage.journal import Journal, MemoryJournal

CONFIG_KEY = "graphcoder_control"


class Cancelled(Exception):
    """The user stopped the work. `output` is what a command had printed by then."""

    def __init__(self, output: str = "") -> None:
        super().__init__()
        self.output = output


class Control:
    """Lets whoever drives the graph cancel it in good order: nodes save what they have."""

    def __init__(self) -> None:
        self.journal: Journal = MemoryJournal()
        self.cancelled = False
        self.answered: set[str] = set()
        """Calls that the user has answered beforehand. They ask, whatever would allow them."""
        self.keeps_commands = True
        """Whether background commands run on after the turn, for a later one in this process."""
        self._working: set[asyncio.Task[Any]] = set()

    def cancel(self) -> None:
        """Call this in the event loop's thread."""
        if not self.cancelled:
            self.cancelled = True
            for task in self._working:
                task.cancel()

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        """Raises Cancelled if `cancel` is called before or during the block."""
        task = asyncio.current_task()
        if self.cancelled or task is None:
            raise Cancelled
        self._working.add(task)
        try:
            yield
        except asyncio.CancelledError as error:
            if self.cancelled and task.uncancel() == 0:
                raise Cancelled(getattr(error, "output", "")) from None
            raise
        finally:
            self._working.discard(task)


def control() -> Control:
    """The driver's control. A server passes none, and cancels runs in its own way."""
    given: Control | None = get_config()["configurable"].get(CONFIG_KEY)
    return given or _server_control(thread_id())


@lru_cache(maxsize=1000)
def _server_control(thread: str) -> Control:
    return Control()


def thread_id() -> str:
    return str(get_config()["configurable"].get("thread_id", "unsaved"))


def emit(event: Event) -> None:
    get_stream_writer()(event)
