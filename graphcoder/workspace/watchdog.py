"""Keeps one process that cleans up after graphcoder, even after `kill -9`.

The process runs `cleanup.py`. It is told of sessions and folders through a pipe, and acts when
that pipe closes. Every method blocks.
"""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from graphcoder.workspace import cleanup

LAUNCHER = 'echo "started $$" >&0; exec "$@" </dev/null'
"""Shell code with which a command reports itself, so that it is at no moment unwatched.

It gets the watchdog's pipe as stdin, and then lets go of it.
"""


class Child(Protocol):
    """As much of `Popen` as it takes to look after a command."""

    pid: int
    returncode: int | Any
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def poll(self) -> int | None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> None: ...


Spawn = Callable[[list[str], Path, dict[str, str], int], Child]


def spawn(arguments: list[str], cwd: Path, environment: dict[str, str], stdin: int) -> Child:
    """Start a command in a new session, with pipes for its output."""
    return subprocess.Popen(
        arguments,
        cwd=cwd,
        env=environment,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe = -1
        self._watched: set[str] = set()
        """The lines that a new process must be sent, should this one die."""

    def launch(
        self, start: Spawn, arguments: list[str], cwd: Path, environment: dict[str, str]
    ) -> Child:
        """Start a command, which must begin by running LAUNCHER."""
        with self._lock:
            self._ensure_running()
            process = start(arguments, cwd, environment, self._pipe)
            self._watched.add(f"started {process.pid}")
            return process

    def adopt(self, session: int) -> None:
        """Watch a session that was started elsewhere."""
        self._watch(f"started {session}")

    def release(self, session: int) -> None:
        """Forget a session that is over: its number may be given to an unrelated process."""
        with self._lock:
            self._watched.discard(f"started {session}")
            self._send(f"ended {session}")

    def remove_at_exit(self, kind: Literal["tree", "placeholder"], path: Path) -> None:
        self._watch(f"{kind} {os.fsencode(path).hex()}")

    def _watch(self, line: str) -> None:
        with self._lock:
            self._ensure_running()
            if line not in self._watched:
                self._watched.add(line)
                self._send(line)

    def _ensure_running(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        reading, writing = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", cleanup.__file__],
                cwd="/",
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                stdin=reading,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            os.close(writing)
            raise
        finally:
            os.close(reading)
        if self._pipe >= 0:
            os.close(self._pipe)
        self._pipe = writing
        for line in self._watched:
            self._send(line)

    def _send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._pipe, f"{line}\n".encode())


watchdog = _Watchdog()
