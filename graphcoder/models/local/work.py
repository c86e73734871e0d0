"""How slow work in the model's thread reports to its caller, and learns that it should stop."""

import threading
import time
from collections.abc import Callable

_REPORT_SECONDS = 0.25


class Stopped(Exception):
    """Nobody waits for the result any more."""


class Work:
    def __init__(
        self, announce: Callable[[str], None], report: Callable[[str, int, int], None]
    ) -> None:
        self.announce = announce
        self.stop = threading.Event()
        self._report = report
        self._reported = 0.0

    def check(self) -> None:
        if self.stop.is_set():
            raise Stopped

    def progress(self, stage: str, done: int, total: int) -> None:
        """Raises Stopped."""
        self.check()
        if done in (0, total) or time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._report(stage, done, total)
