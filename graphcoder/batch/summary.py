"""What a batch came to, earlier runs included."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from graphcoder.batch.outcomes import Outcome
from graphcoder.events import Status, Usage


@dataclass(frozen=True, kw_only=True)
class Summary:
    type: Literal["batch"] = "batch"
    output: str
    tasks: int
    skipped: int
    """Finished by an earlier run."""
    without_result: int
    statuses: dict[Status, int]
    verified: int
    patches: int
    usage: Usage
    seconds: float


def summary_of(
    outcomes: Sequence[Outcome], *, output: str, tasks: int, skipped: int, seconds: float
) -> Summary:
    return Summary(
        output=output,
        tasks=tasks,
        skipped=skipped,
        without_result=tasks - len(outcomes),
        statuses=dict(Counter(outcome.status for outcome in outcomes).most_common()),
        verified=sum(outcome.verified for outcome in outcomes),
        patches=sum(bool(outcome.model_patch) for outcome in outcomes),
        usage=sum((outcome.usage for outcome in outcomes), Usage()),
        seconds=round(seconds, 1),
    )
