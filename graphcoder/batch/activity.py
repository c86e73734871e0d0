"""What a task is doing, in a few words."""

from graphcoder.events import AttemptEvent, Event, Preparing, Requesting, Retrying, ToolStarted
from graphcoder.text import one_line

_ROLES = {"planner": "planning", "reviewer": "reviewing", "summarizer": "summarising"}
_SUBJECTS = ("command", "file_path", "pattern", "query", "url", "description")


def activity_of(event: Event) -> str | None:
    if isinstance(event, AttemptEvent):
        inner = activity_of(event.event)
        return inner and f"attempt {event.attempt}: {inner}"
    if isinstance(event, Preparing):
        return f"{event.stage.lower()} (local model)"
    if isinstance(event, Requesting):
        return _ROLES.get(event.role, "thinking")
    if isinstance(event, Retrying):
        return one_line(f"retrying: {event.cause}", 100)
    if isinstance(event, ToolStarted):
        subject = next((event.arguments[key] for key in _SUBJECTS if key in event.arguments), "")
        return one_line(f"{'check' if event.role == 'check' else event.tool} {subject}", 100)
    return None
