"""Looks after a server process that a library starts, and whose ID it does not tell."""

import os
import select
import threading
from concurrent.futures import Future

from graphcoder.workspace.cleanup import end_sessions
from graphcoder.workspace.commands.output import Capture
from graphcoder.workspace.watchdog import watchdog

LAUNCHER = ("/bin/sh", "-c", 'echo "$$" >&2; exec "$@"', "sh")
"""Goes before the command, which must be started in a session of its own."""

_TICK_SECONDS = 0.05


class ServerSupervisor:
    """Keeps the process's stderr off the terminal, and ends its session, even after `kill -9`.

    Making one blocks. Give `stderr` to the process.
    """

    def __init__(self) -> None:
        self._reading, writing = os.pipe()
        self.stderr = os.fdopen(writing, "w")
        self.printed = Capture()
        self.gone: Future[None] = Future()
        self._is_over = threading.Event()
        threading.Thread(target=self._run, name="server", daemon=True).start()

    def end(self) -> None:
        self._is_over.set()

    def _run(self) -> None:
        session = 0
        poller = select.poll()
        poller.register(self._reading, select.POLLIN)
        try:
            is_last = False
            while not is_last:
                # Soon after its death, the process's number may be given to another.
                is_last = self._is_over.is_set() or (session != 0 and not _exists(session))
                if not poller.poll(0 if is_last else _TICK_SECONDS * 1000):
                    continue
                data = os.read(self._reading, 65_536)
                if not session:
                    session, data = _without_id(data)
                    if session:
                        watchdog.adopt(session)
                self.printed.add(data)
            if session:
                end_sessions({session})
                watchdog.release(session)
        finally:
            self.stderr.close()
            os.close(self._reading)
            self.gone.set_result(None)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _without_id(data: bytes) -> tuple[int, bytes]:
    """The shell itself may print a warning first."""
    lines = data.split(b"\n")
    for index, line in enumerate(lines):
        if line.isdigit():
            return int(line), b"\n".join(lines[index + 1 :])
    return 0, data
