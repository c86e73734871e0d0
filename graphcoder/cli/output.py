"""Plain output and exit codes, for every command."""

import json
import sys
from dataclasses import asdict
from typing import Any

from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.events import Event, Status
from graphcoder.ui.text import readable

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
    "cancelled": 130,
}


def is_at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str) -> None:
    print(readable(text), flush=True)


def warn(text: str) -> None:
    print(readable(text), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    print(json.dumps(data), flush=True)


def print_event(event: Event) -> None:
    data = asdict(event)
    for fields in (data, data.get("event", {})):
        if fields.get("attempts") == ():
            del fields["attempts"]
    print_json(data)


def explained(error: Exception) -> GraphcoderError:
    if isinstance(error, GraphcoderError):
        return error
    from graphcoder.environment import redact

    cause = redact(f"Unexpected {type(error).__name__}: {error}").partition("\n")[0]
    return GraphcoderError(cause, "The thread is kept. --verbose shows the traceback.")


def exit_code(error: Exception) -> int:
    return 2 if isinstance(error, UsageError) else 1
