"""How a task ended: one line of the output, which is also a SWE-bench prediction."""

from dataclasses import dataclass, field
from typing import Literal

from graphcoder.batch.tasks import Task
from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.events import Check, Review, Status, Usage
from graphcoder.text import one_line, storable

UNFINISHED: tuple[Status, ...] = ("error", "awaiting_approval", "budget", "cancelled")
"""A rerun takes these up. Not `max_iterations`: each rerun would grant the task more steps."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    type: Literal["task"] = "task"
    id: str
    instance_id: str
    status: Status
    verified: bool = False
    text: str = ""
    changed_files: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    failed_before: tuple[str, ...] = ()
    review: Review = "skipped"
    usage: Usage = field(default_factory=Usage)
    """Of all the task's runs."""
    cause: str = ""
    remedy: str = ""
    thread_id: str = ""
    repository: str = ""
    commit: str = ""
    """The whole hash of the commit that the patch applies to."""
    seconds: float = 0
    task_digest: str = ""
    model_name_or_path: str = ""
    model_patch: str = ""


def failure(task: Task, error: Exception, model: str = "") -> Outcome:
    if isinstance(error, GraphcoderError):
        cause, remedy = error.cause, error.remedy
    else:
        cause = one_line(redact(f"Unexpected {type(error).__name__}: {error}"), 500)
        remedy = "Run the batch again to retry it."
    return Outcome(
        id=task.id,
        instance_id=task.id,
        status="error",
        cause=redact(storable(cause)),
        remedy=redact(storable(remedy)),
        repository=task.repository,
        task_digest=task.digest,
        model_name_or_path=model,
    )
