"""What a batch and a worker agree on. Either may be the older release, so names here stay."""

import os
from typing import Any

from graphcoder.batch.tasks import Task
from graphcoder.config.options import Options
from graphcoder.errors import UsageError
from graphcoder.redaction import redact, redact_values

GRAPH_NAME = "graphcoder_worker"
TOKEN = "GRAPHCODER_API_TOKEN"
"""By its name this variable counts as an API key, so commands and stored text never get it."""
LIMITS = ("max_iterations", "max_cost")
"""A request holds no other options. These count only where they are below the server's."""


def request_for(task: Task, options: Options) -> dict[str, Any]:
    """Return the task as a line of a tasks file, with the limits."""
    limits = {name: getattr(options, name) for name in LIMITS if getattr(options, name)}
    return limits | {
        "id": task.id,
        "task": redact(task.task),
        "repository": task.repository,
        "commit": task.commit,
        "checks": [redact_values(check) for check in (*(options.checks or ()), *task.checks)],
    }


def token() -> str:
    text = os.environ.get(TOKEN, "").strip()
    if not (text.isascii() and text.isprintable()):
        raise UsageError(f"{TOKEN} holds characters that no token has.", "Copy it again.")
    return text
