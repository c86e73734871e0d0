"""Lets slow work on the model's thread report to its caller, and learn that it should stop."""

import threading
import time
from collections.abc import Callable

_REPORT_SECONDS = 0.25


class Stopped(Exception):
    """Nobody waits for the result any more."""


class Job:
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
        """Report progress, a few times a second at most. Raises Stopped."""
        self.check()
        if done in (0, total) or time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._report(stage, done, total)
