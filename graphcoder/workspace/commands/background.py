"""Keeps track of each thread's commands for as long as any of their processes live."""

import secrets
import threading
from collections import defaultdict

from graphcoder.errors import ActionError
from graphcoder.workspace.commands.process import Process, wait

MAX_RUNNING = 16
"""Background commands that one thread may have at a time."""
MAX_REMEMBERED = 64
"""Background commands of one thread whose output can still be read."""

_PART = "\n"
"""Separates a thread from its part. No thread's ID holds it."""

_alive: dict[Process, str] = {}
_lock = threading.Lock()
_named: defaultdict[str, dict[str, Process]] = defaultdict(dict)


def part_of(thread: str, name: str) -> str:
    """Return an owner whose commands are its own, and also count as the thread's."""
    return f"{thread}{_PART}{name}"


def running(thread: str) -> bool:
    """Return whether a command of the thread, or a child of one, may still be changing files."""
    return bool(_processes(thread))


async def stop_all(thread: str | None = None) -> None:
    """End the commands of one thread, or of all, and wait until they are gone."""
    processes = _processes(thread)
    for process in processes:
        process.stop()
    for process in processes:
        await wait(process.gone)


def track(thread: str, process: Process) -> None:
    _alive[process] = thread
    process.gone.add_done_callback(lambda _: _alive.pop(process))


def check_room(thread: str) -> None:
    with _lock:
        busy = [name for name, process in _named[thread].items() if not process.gone.done()]
    if len(busy) >= MAX_RUNNING:
        raise ActionError(
            f"{len(busy)} background commands are running, which is the limit. "
            f"Stop one with KillShell: {', '.join(busy)}."
        )


def remember(thread: str, process: Process) -> str:
    """Give a background command the ID by which `find` knows it."""
    with _lock:
        known = _named[thread]
        # Not a counter: an ID in a resumed thread's history must not name a new command.
        while (name := f"bash_{secrets.token_hex(2)}") in known:
            continue
        known[name] = process
        if len(known) > MAX_REMEMBERED:
            del known[next(old for old in known if known[old].gone.done())]
    return name


def find(thread: str, name: str) -> Process:
    with _lock:
        known = dict(_named[thread])
    if name in known:
        return known[name]
    if known:
        raise ActionError(f"There is no background command {name!r}. Use: {', '.join(known)}.")
    raise ActionError(
        f"There is no background command {name!r}; they end when graphcoder exits. "
        "Start one with Bash and run_in_background."
    )


def _processes(thread: str | None) -> list[Process]:
    # A copy, because each process's own thread removes it.
    return [
        process
        for process, owner in _alive.copy().items()
        if thread in (None, owner, owner.partition(_PART)[0]) and not process.gone.done()
    ]
