"""The terms on which a worker takes tasks. They come from its own process, never from a client."""

import json
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

from graphcoder.batch.protocol import LIMITS
from graphcoder.batch.tasks import Task
from graphcoder.config import sources
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.graph.starting.setup import policy_of, set_up
from graphcoder.policy.access import Access
from graphcoder.policy.gate import decide
from graphcoder.text import one_line
from graphcoder.workspace.copies.origins import is_within

VARIABLE = "GRAPHCODER_WORKER_TERMS"
"""A server loads the graph by itself, so the terms reach it through the environment."""


@dataclass(frozen=True)
class Terms:
    options: Options
    repositories: tuple[str, ...]
    """Folders and URLs under which a task's repository must lie."""

    @classmethod
    def current(cls) -> "Terms":
        """Without the variable no repository is allowed, and so nothing runs."""
        given = json.loads(os.environ.get(VARIABLE) or "{}")
        return cls(Options(**given.get("options", {})), tuple(given.get("repositories", ())))

    def as_variable(self) -> str:
        return json.dumps(asdict(self), default=str)

    def require_allowed(self, task: Task) -> None:
        """Blocks."""
        if not any(is_within(task.repository, place) for place in self.repositories):
            raise UsageError(
                f"The server does not take the repository {task.repository}.",
                "Its operator allows folders and URLs with `graphcoder worker --repositories`.",
            )

    def limited(self, request: dict[str, Any], settings: Settings) -> Options:
        """The server's options, with those of the request's limits that are lower."""
        asked = sources.validate({name: request.get(name) for name in LIMITS}, "the request")
        lower = {
            name: min(value, getattr(settings, name) or value) for name, value in asked.items()
        }
        return replace(self.options, **lower)


def require_permitted(checks: list[str], options: Options) -> None:
    """A named check runs unasked, so a client's must be one that the agent could run. Blocks."""
    if not checks:
        return
    policy = policy_of({"setup": set_up(options, None)[0]})
    for command in checks:
        call = ("Bash", Access("run", command), {"command": command})
        if (decision := decide(policy, *call, yes=options.yes)).verdict != "allow":
            raise UsageError(
                f"The server's permissions do not allow the check `{one_line(command, 200)}`. "
                f"{decision.reason}",
                "Its operator allows commands with --sandbox, an allow rule or --yes.",
            )
