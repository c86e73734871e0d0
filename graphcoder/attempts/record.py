"""Reads and changes what a turn keeps of its attempts."""

from graphcoder.graph.state import Attempt, Attempts


def new_attempt(key: str) -> Attempt:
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
    """Return whether the turn is done in attempts, and none has been applied yet."""
    return bool(record and not record.get("applied"))


def is_open(record: Attempts | None) -> bool:
    """Return whether attempts have begun, and can be carried on."""
    return bool(record and record.get("each") and not record.get("closed"))


def unasked(attempt: Attempt) -> Attempt:
    """Return the attempt without its question and answer."""
    plain = attempt.copy()
    if plain.pop("question", None):
        plain["status"] = "cancelled"
    plain.pop("answer", None)
    return plain
