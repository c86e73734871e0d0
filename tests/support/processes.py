"""Watches real processes come and go."""

import os
import socket
import sys
import time
from pathlib import Path


def is_running(pid):
    try:
        os.kill(pid, 0)
        # In a container, nobody may collect an orphan that has ended.
        return sys.platform != "linux" or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


def eventually(condition, seconds=20):
    """The first true value of `condition()`, or the last false one."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def written_pid(path):
    """The process ID that a command is about to write to `path`."""
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
