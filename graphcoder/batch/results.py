"""The output file. It has at most one line a task, and one batch writes it at a time. It blocks."""

import fcntl
import json
import os
import stat
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from graphcoder.batch.outcomes import UNFINISHED, Outcome
from graphcoder.batch.tasks import Task
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.text import count

OUTCOME = TypeAdapter(Outcome)
_LINE_START = b'{"type": "task"'
_BOM = b"\xef\xbb\xbf"


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.is_new = not self.path.exists()
        self._is_used = False
        self._writing = threading.Lock()
        try:
            if not (self.is_new or self.path.is_file()):
                raise UsageError(f"{path} is not a plain file.", "Name a file with --output.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._locked()
        except OSError as error:
            cause = f"Cannot write {path}: {error.strerror}."
            raise UsageError(cause, "Name another file with --output.") from error

    def close(self) -> None:
        if self.is_new and not self._is_used:
            self.path.unlink(missing_ok=True)
        self._file.close()

    def finished(self, tasks: Sequence[Task]) -> dict[str, Outcome]:
        """Raises UsageError if the file holds anything but results."""
        digests = {task.id: task.digest for task in tasks}
        with self._explained():
            return {
                outcome.id: abridged(outcome)
                for _, outcome in self._read()
                if outcome.task_digest == digests.get(outcome.id)
                and outcome.status not in UNFINISHED
            }

    def make_way(self, tasks: Sequence[Task]) -> list[str]:
        """Drop the lines of the tasks that are to run, and a torn one. Returns any notices."""
        digests = {task.id: task.digest for task in tasks}
        kept: dict[str, bytes] = {}
        outdated: dict[str, bytes] = {}
        self._is_used = True
        with self._explained():
            for line, outcome in self._read():
                if outcome.task_digest != digests.get(outcome.id, outcome.task_digest):
                    outdated[outcome.id] = line
                elif outcome.id not in digests or outcome.status not in UNFINISHED:
                    kept[outcome.id] = line
            notices = [self._set_aside(outdated)] if outdated else []
            if (data := b"".join(kept.values())) != self.path.read_bytes():
                self._rewrite(data)
        return notices

    def add(self, outcome: Outcome) -> None:
        line = json.dumps(asdict(outcome)).encode() + b"\n"
        with self._writing, self._explained():
            self._follow_the_name()
            end = self._file.seek(0, os.SEEK_END)
            try:
                _write(self._file, line)
            except OSError:
                # A later line must not be joined to half of this one.
                self._file.truncate(end)
                raise

    def _follow_the_name(self) -> None:
        """An editor may have saved the file anew, and lines added to the old one would be lost."""
        if not self._is_at_its_name(self._file):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            old, self._file = self._file, self._locked()
            old.close()
        end = self._file.seek(0, os.SEEK_END)
        if end and os.pread(self._file.fileno(), 1, end - 1) != b"\n":
            _write(self._file, b"\n")

    def _is_at_its_name(self, file: BinaryIO) -> bool:
        try:
            return os.path.samestat(os.fstat(file.fileno()), self.path.stat())
        except FileNotFoundError:
            return False

    def _locked(self) -> BinaryIO:
        while True:
            file = self.path.open("a+b", buffering=0)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                raise GraphcoderError(
                    f"Another batch is writing {self.path}.",
                    "Wait for it or stop it, or name another --output.",
                ) from None
            # The batch that held the lock may have put a new file in its place.
            if self._is_at_its_name(file):
                return file
            file.close()

    def _read(self) -> Iterator[tuple[bytes, Outcome]]:
        with self.path.open("rb") as file:
            for number, raw in enumerate(file, start=1):
                # After a power cut, a file may end in zeros.
                if not (line := raw.removeprefix(_BOM).rstrip(b"\0").strip()):
                    continue
                try:
                    yield line + b"\n", OUTCOME.validate_python(json.loads(line))
                except (ValueError, RecursionError):
                    is_ours = _LINE_START.startswith(line[: len(_LINE_START)])
                    if raw.endswith(b"\n") or not is_ours:
                        raise UsageError(
                            f"{self.path}, line {number}, is not a batch's result. "
                            "The file was left as it is.",
                            "Name another --output, or remove that line.",
                        ) from None

    def _set_aside(self, outdated: dict[str, bytes]) -> str:
        aside = self.path.with_name(f"{self.path.name}.replaced")
        with aside.open("ab", buffering=0) as file:
            _write(file, b"".join(outdated.values()))
        names = ", ".join(list(outdated)[:5]) + (", …" if len(outdated) > 5 else "")
        return (
            f"{count(len(outdated), 'task')} changed since the last run and will start afresh: "
            f"{names}. The earlier results are now in {aside}."
        )

    def _rewrite(self, data: bytes) -> None:
        handle, name = tempfile.mkstemp(dir=self.path.parent, prefix=f".{self.path.name}.")
        file = os.fdopen(handle, "a+b", buffering=0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.fchmod(handle, stat.S_IMODE(self.path.stat().st_mode))
            _write(file, data)
            Path(name).replace(self.path)
        except OSError:
            file.close()
            Path(name).unlink()
            raise
        self._file.close()
        self._file = file

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GraphcoderError(
                f"Cannot write {self.path}: {error.strerror}.",
                "Free some space or mend its permissions, and run the batch again.",
            ) from error


def abridged(outcome: Outcome) -> Outcome:
    """Enough for a summary. A thousand patches need not stay in memory."""
    return replace(outcome, text="", model_patch=outcome.model_patch[:1])


def _write(file: BinaryIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    os.fsync(file.fileno())
