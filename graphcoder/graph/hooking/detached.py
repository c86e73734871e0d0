"""Looks after `async` hooks, which no turn waits for."""

import atexit
from concurrent.futures import wait
from contextlib import suppress

from graphcoder.workspace.commands.process import Process

EXIT_SECONDS = 2
_STOP_SECONDS = 3

_running: set[Process] = set()


def watch(process: Process) -> None:
    _running.add(process)
    process.gone.add_done_callback(lambda _: _running.discard(process))


@atexit.register
def wind_up() -> None:
    """A Stop hook starts just before a one-shot run exits, and would never get to work. Blocks."""
    processes = _running.copy()
    with suppress(KeyboardInterrupt):
        wait([process.gone for process in processes], EXIT_SECONDS)
        for process in processes:
            process.stop()
        # Only then is the file with a hook's input removed.
        wait([process.gone for process in processes], _STOP_SECONDS)
