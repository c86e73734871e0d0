"""How a task ended: one line of the output, which is also a SWE-bench prediction."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal

from graphcoder.batch.tasks import Task
from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.events import Check, Result, Review, Status, Usage
from graphcoder.text import one_line, storable

UNFINISHED: tuple[Status, ...] = ("error", "awaiting_approval", "budget", "cancelled")
"""A rerun takes these up. Not `max_iterations`: each rerun would grant the task more steps."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A stored format, in this order. So it lists its own fields, and does not extend Result."""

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


_OWN = {each.name for each in fields(Outcome)}
_FROM_RESULT = [each.name for each in fields(Result) if each.name in _OWN and each.name != "type"]


def outcome_of(task: Task, result: Result, model: str) -> Outcome:
    shared = {name: getattr(result, name) for name in _FROM_RESULT}
    return for_task(task, Outcome(id="", instance_id="", model_name_or_path=model, **shared))


def for_task(task: Task, outcome: Outcome) -> Outcome:
    return replace(
        outcome,
        id=task.id,
        instance_id=task.id,
        repository=task.repository,
        task_digest=task.digest,
    )


def failure(task: Task, error: Exception, model: str = "") -> Outcome:
    if isinstance(error, GraphcoderError):
        cause, remedy = error.cause, error.remedy
    else:
        cause = one_line(redact(f"Unexpected {type(error).__name__}: {error}"), 500)
        remedy = "Run the batch again to retry it."
    cause, remedy = redact(storable(cause)), redact(storable(remedy))
    return outcome_of(task, Result(thread_id="", status="error", cause=cause, remedy=remedy), model)
