"""Finds and ends the processes of a command, which has a POSIX session to itself.

Run as a script, this file is the watcher that outlives graphcoder to end its commands. It then
starts without site-packages, so it imports only the standard library.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Collection

GRACE_SECONDS = 1.0
"""How long a process has to clean up between SIGTERM and SIGKILL."""

_HAS_PROC = sys.platform == "linux" and os.access("/proc/self/stat", os.R_OK)


def is_alive(session: int) -> bool:
    # One look can miss a process that forks and exits meanwhile, as a daemon does.
    return bool(_members({session}) or _members({session}))


def end(sessions: Collection[int], pause: Callable[[float], object] = time.sleep) -> None:
    """End every process of `sessions`, and those descendants that started sessions of their own."""
    doomed = _with_descendants(sessions)
    # A stopped process acts on SIGTERM only once it is continued.
    _signal(doomed, signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_SECONDS
    while _members(doomed) and time.monotonic() < deadline:
        pause(0.01)
    deadline = time.monotonic() + GRACE_SECONDS
    while _members(doomed) and time.monotonic() < deadline:
        _signal(doomed, signal.SIGKILL)
        pause(0.01)


def _signal(sessions: Collection[int], *signals: int) -> None:
    # `timeout` and job control make more process groups within a session.
    groups = set()
    for pid in _members(sessions):
        with contextlib.suppress(OSError):
            groups.add(os.getpgid(pid) if _HAS_PROC else pid)
    for group in groups:
        for number in signals:
            with contextlib.suppress(OSError):
                os.killpg(group, number)


def _members(sessions: Collection[int]) -> list[int]:
    """Living processes; without /proc, only the first process group of each session is seen."""
    if not _HAS_PROC:
        return [session for session in sessions if _group_exists(session)]
    return [pid for pid in _all_pids() if _session(pid) in sessions and _parent(pid) is not None]


def _with_descendants(sessions: Collection[int]) -> set[int]:
    found = set(sessions)
    if not _HAS_PROC:
        return found
    children: dict[int | None, list[int]] = {}
    for pid in _all_pids():
        children.setdefault(_parent(pid), []).append(pid)
    pending = _members(sessions)
    while pending:
        pid = pending.pop()
        pending += children.pop(pid, [])
        if session := _session(pid):
            found.add(session)
    return found


def _all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208


def _session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def _parent(pid: int) -> int | None:
    """None for a process that has ended, even if nobody has collected its exit status."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
            state, parent = file.read().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else int(parent)


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _watch() -> None:
    """Read `+SESSION` and `-SESSION` lines until graphcoder is gone, then end what is left."""
    sessions: set[int] = set()
    for line in sys.stdin.buffer:
        if line.startswith(b"+"):
            sessions.add(int(line[1:]))
        else:
            sessions.discard(int(line[1:]))
    end(sessions)


if __name__ == "__main__":
    _watch()
