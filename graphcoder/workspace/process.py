"""One running command, looked after by a thread of its own.

A thread rather than a task, because a command may outlive the event loop that started it.
"""

import asyncio
import contextlib
import errno
import math
import os
import selectors
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from graphcoder.environment import command_environment
from graphcoder.workspace import reaper
from graphcoder.workspace.output import STREAM_CHARS, Capture, combine

_TICK_SECONDS = 0.05
# Output that goes through another process, as with `> >(tee log)`, arrives after the shell's exit.
_LATE_OUTPUT_SECONDS = 0.1
# The new process tells the watcher of itself, so that there is no moment at which a killed
# graphcoder leaves it unwatched. It gets the watcher's pipe as stdin, and then lets go of it.
_LAUNCHER = 'echo "+$$" >&0; exec "$@" </dev/null'


class _Watcher:
    """The one process that ends all commands when its pipe from graphcoder closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe = -1
        self._sessions: set[int] = set()

    def launch(
        self, arguments: list[str], cwd: Path, environment: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=environment,
                stdin=self._pipe,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._sessions.add(process.pid)
            return process

    def release(self, session: int) -> None:
        """Forget a session that is over: its number may be given to an unrelated process."""
        with self._lock:
            self._sessions.discard(session)
            self._send(f"-{session}\n")

    def _start(self) -> None:
        reading, writing = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", reaper.__file__],
                cwd="/",
                env=command_environment(),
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
        for session in self._sessions:
            self._send(f"+{session}\n")

    def _send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._pipe, line.encode())


_watcher = _Watcher()


class Process:
    """Starts at once. No method blocks; the futures say how far the command has come."""

    def __init__(
        self,
        command: str,
        cwd: Path,
        environment: Callable[[], dict[str, str]],
        timeout: float | None,
    ) -> None:
        self.started: Future[None] = Future()
        self.failure: str | None = None
        """Why the command could not start."""
        self.exited: Future[None] = Future()
        """The shell is over, and its output has been read."""
        self.gone: Future[None] = Future()
        """So are all the processes that it left behind."""
        self.exit_code: int | None = None
        """None until the shell exits, and if it was stopped or timed out."""
        self.timed_out = False
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._stopping = False
        self._stdout = Capture()
        self._stderr = Capture()
        self._pipes = selectors.PollSelector()
        arguments = (command, cwd, environment)
        threading.Thread(target=self._run, args=arguments, name="command", daemon=True).start()

    def stop(self) -> None:
        self._stopping = True

    def take_output(self, limit: int = STREAM_CHARS) -> str:
        """What was printed since the last call, with at most `limit` characters a stream."""
        more = not self.gone.done()
        stdout = self._stdout.take(limit, more_to_come=more)
        return combine(stdout, self._stderr.take(limit, more_to_come=more))

    def _run(self, command: str, cwd: Path, environment: Callable[[], dict[str, str]]) -> None:
        try:
            shell = _launch(command, cwd, environment())
        except Exception as error:
            self.failure = _explain(error, cwd)
            self._finish()
            return
        finally:
            self.started.set_result(None)
        with shell:
            try:
                self._supervise(shell)
            finally:
                _watcher.release(shell.pid)
                self._finish()
            # A daemon that left the session would die of SIGPIPE if nobody read its output.
            while self._pipes.get_map():
                self._read(60)

    def _supervise(self, shell: subprocess.Popen[bytes]) -> None:
        for pipe, capture in ((shell.stdout, self._stdout), (shell.stderr, self._stderr)):
            if pipe is not None:
                self._pipes.register(pipe, selectors.EVENT_READ, capture)
        self._await_exit(shell)
        if shell.returncode is None:
            self._end(shell)
        else:
            # A shell reports death by a signal as 128 plus its number.
            self.exit_code = shell.returncode if shell.returncode >= 0 else 128 - shell.returncode
        self._read_late_output()
        if self.exit_code is None or not reaper.is_alive(shell.pid):
            return
        self.exited.set_result(None)
        while not self._stopping and reaper.is_alive(shell.pid):
            self._read_for(4 * _TICK_SECONDS)
        if self._stopping:
            self._end(shell)
        self._read_late_output()

    def _await_exit(self, shell: subprocess.Popen[bytes]) -> None:
        while shell.poll() is None and not self._stopping:
            if time.monotonic() >= self._deadline:
                self.timed_out = True
                return
            if self._pipes.get_map():
                self._read(_TICK_SECONDS)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    shell.wait(_TICK_SECONDS)

    def _end(self, shell: subprocess.Popen[bytes]) -> None:
        def pause(seconds: float) -> None:
            self._read_for(seconds)
            shell.poll()

        reaper.end({shell.pid}, pause)

    def _finish(self) -> None:
        self.gone.set_result(None)
        if not self.exited.done():
            self.exited.set_result(None)

    def _read_late_output(self) -> None:
        deadline = time.monotonic() + _LATE_OUTPUT_SECONDS
        self._read(0)
        while self._pipes.get_map() and (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def _read_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def _read(self, timeout: float) -> None:
        for key, _ in self._pipes.select(timeout):
            if data := os.read(key.fd, 65_536):
                key.data.add(data)
            else:
                self._pipes.unregister(key.fileobj)


async def wait(stage: Future[None], timeout: float | None = None) -> None:
    """Wait for a stage of a process. Timing out or being cancelled leaves the process alone."""
    if stage.done():
        return
    loop = asyncio.get_running_loop()
    reached = asyncio.Event()

    def announce(_: Future[None]) -> None:
        # By then the loop may be closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(reached.set)

    stage.add_done_callback(announce)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await reached.wait()


def _launch(command: str, cwd: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    bash = shutil.which("bash")
    # In POSIX mode bash reads no start-up file, and unlike dash it passes on every variable.
    launcher = [bash, "--posix"] if bash else ["/bin/sh"]
    arguments = [*launcher, "-c", _LAUNCHER, "sh", bash or "/bin/sh", "-c", command]
    return _watcher.launch(arguments, cwd, environment)


def _explain(error: Exception, cwd: Path) -> str:
    if isinstance(error, ValueError):
        return "The command holds a NUL or a broken character. Write it as an escape, with printf."
    if isinstance(error, OSError) and error.errno == errno.E2BIG:
        return "The command is too long for the system. Write it to a file, and run that."
    return f"Cannot start a command in {cwd}: {error}."
