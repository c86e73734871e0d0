"""What every command shares at its edge: plain and JSON output, exit codes and signals."""

import asyncio
import itertools
import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from typing import Any

from graphcoder.events import Event, Status
from graphcoder.ui.text import readable


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    STREAM_JSON = "stream-json"


EXIT_CODES: dict[Status, int] = {
    "done": 0,
    "error": 1,
    "cycle": 3,
    "max_iterations": 3,
    "budget": 3,
    "context_full": 3,
    "checks_failed": 4,
    "changes_requested": 4,
    "awaiting_approval": 5,
    "inconclusive": 6,
    "cancelled": 130,
}


def is_at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str) -> None:
    print(readable(text), flush=True)


def warn(*lines: str) -> None:
    for text in lines:
        print(readable(text), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data), flush=True)


def print_event(event: Event) -> None:
    data = asdict(event)
    for fields in (data, data.get("event", {})):
        if fields.get("attempts") == ():
            del fields["attempts"]
    print_json(data)


def cancel_on_signals(cancel: Callable[[], object]) -> None:
    """Call `cancel` at the first signal, and exit at the second."""
    signals = itertools.count()

    def on_signal() -> None:
        if next(signals):
            # The thread survives this as it would a kill.
            if sys.stderr.isatty():
                print("\x1b[?25h", file=sys.stderr, flush=True)
            os._exit(EXIT_CODES["cancelled"])
        cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup has told us to outlast the terminal.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
