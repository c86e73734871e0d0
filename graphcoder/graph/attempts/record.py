"""What a turn keeps of its attempts. Like the rest of the state, this is a stored format."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from graphcoder import events
from graphcoder.workspace.snapshots.history import Change


class Attempt(TypedDict):
    key: str
    """Names its checkpoints and its copy."""
    status: events.Status
    """How it stood when it last stopped."""
    is_over: bool
    """It will not be carried on."""
    cause: str
    remedy: str
    text: str
    verified: bool
    review: events.Review
    checks: list[dict[str, Any]]
    """As in a turn, without those that did not run."""
    change: Change | None
    """What it did to the files, in the workspace's own snapshot store."""
    files: list[str]
    folders: dict[str, bool]
    """True for one that it made, false for one that it removed."""
    unstored: list[str]
    """What it changed that cannot be applied."""
    question: NotRequired[dict[str, Any]]
    answer: NotRequired[dict[str, Any]]


class Attempts(TypedDict, total=False):
    """Attempts are numbered from 1, and 0 stands for none."""

    count: int
    each: list[Attempt]
    origin: str
    machine: str
    spent_before: dict[str, dict[str, Any]]
    due: list[int]
    """Those that run next."""
    asking: int
    winner: int
    applied: bool
    closed: bool
    """Nothing more comes of these. Unless one was applied, a resume begins new ones."""


def fresh(key: str) -> Attempt:
    return Attempt(
        key=key,
        status="cancelled",
        is_over=False,
        cause="",
        remedy="",
        text="",
        verified=False,
        review="skipped",
        checks=[],
        change=None,
        files=[],
        folders={},
        unstored=[],
    )


def are_due(record: Attempts | None) -> bool:
    return bool(record and not record.get("applied"))


def is_open(record: Attempts | None) -> bool:
    return bool(record and record.get("each") and not record.get("closed"))


def waiting(record: Attempts | None) -> dict[str, Any] | None:
    """The question that the user is being asked."""
    if not (record and is_open(record) and record.get("asking")):
        return None
    return record["each"][record["asking"] - 1].get("question")


def unasked(attempt: Attempt) -> Attempt:
    plain = attempt.copy()
    if plain.pop("question", None):
        plain["status"] = "cancelled"
    plain.pop("answer", None)
    return plain


def reported(record: Attempts | None) -> tuple[events.Attempt, ...]:
    if not record:
        return ()
    return tuple(
        events.Attempt(
            number=number,
            status=attempt["status"],
            applied=bool(record.get("applied")) and number == record["winner"],
            verified=attempt["verified"],
            text=attempt["text"],
            changed_files=tuple(attempt["files"]),
            checks=tuple(
                events.Check(command=check["command"], passed=check["outcome"] == "passed")
                for check in attempt["checks"]
            ),
            review=attempt["review"],
            cause=attempt["cause"],
        )
        for number, attempt in enumerate(record.get("each", []), 1)
    )
