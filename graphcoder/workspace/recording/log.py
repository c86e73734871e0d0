"""A thread's log of writes, which several processes append to.

A line is JSON. `before` alone says that a path is about to change, and its old bytes are stored.
With `after` it is a finished step. `gap` says what could not be recorded.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from graphcoder.locations import private_dir
from graphcoder.workspace.snapshots.objects import Entry

Line = dict[str, Any]


class Step(NamedTuple):
    path: bytes
    """Absolute."""
    before: Entry | None
    after: Entry | None
    is_sure: bool = True
    """Otherwise it may as well be the user's doing."""


@dataclass
class Reading:
    end: int
    steps: list[Step] = field(default_factory=list)
    unfinished: dict[bytes, Entry | None] = field(default_factory=dict)
    """How each path was whose step has begun and not ended."""
    gap: str = ""


def begun(path: bytes, before: Entry | None) -> Line:
    # Latin-1 gives the same bytes back in a process with any locale.
    return {"path": path.decode("latin-1"), "before": before}


def finished(step: Step) -> Line:
    unsure = {} if step.is_sure else {"unsure": True}
    return begun(step.path, step.before) | {"after": step.after} | unsure


@dataclass(frozen=True)
class WriteLog:
    path: Path

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def append(self, lines: Iterable[Line]) -> None:
        # The first line end sets these apart from what a full disk has cut off.
        if data := "".join(f"\n{json.dumps(line)}\n" for line in lines).encode():
            with open(self._open(), "wb", buffering=0) as file:  # noqa: PTH123
                while data:
                    data = data[file.write(data) :]

    def read(self, start: int) -> Reading:
        """Read the whole lines from `start` on. A log that has been lost begins again."""
        if (size := self.size()) <= start:
            return Reading(size)
        with self.path.open("rb") as file:
            file.seek(start)
            *lines, rest = file.read().split(b"\n")
            reading = Reading(file.tell() - len(rest))
        for text in filter(None, lines):
            try:
                _take_in(reading, json.loads(text))
            except (ValueError, LookupError, TypeError):
                reading.gap = "Part of the record of this turn's changes is damaged."
        return reading

    def hold(self) -> int:
        """Show that more may be written, until the returned descriptor is closed."""
        fcntl.flock(descriptor := self._open(), fcntl.LOCK_SH)
        return descriptor

    def is_at_rest(self, patience: float = 0) -> bool:
        """Return whether nobody holds the log, after waiting for that `patience` seconds."""
        deadline = time.monotonic() + patience
        with open(self._open(), "wb") as file:  # noqa: PTH123
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return True
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.005)

    def _open(self) -> int:
        private_dir(self.path.parent)
        return os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def _take_in(reading: Reading, line: Line) -> None:
    if "gap" in line:
        reading.gap = line["gap"]
        return
    path, before = line["path"].encode("latin-1"), line["before"] and Entry(*line["before"])
    if "after" not in line:
        reading.unfinished.setdefault(path, before)
        return
    reading.unfinished.pop(path, None)
    after = line["after"] and Entry(*line["after"])
    reading.steps.append(Step(path, before, after, "unsure" not in line))
