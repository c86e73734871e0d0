"""Decides whether a call may run, must ask first, or is refused."""

from dataclasses import dataclass
from typing import Literal

from graphcoder.locations import SOURCE_DIR
from graphcoder.policy.access import Access
from graphcoder.workspace.paths import Workspace

Verdict = Literal["allow", "ask", "deny"]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str = ""


def decide(access: Access, workspace: Workspace, *, yes: bool) -> Decision:
    """Raises ActionError for a path that is unusable or outside the workspace."""
    if access.kind in ("read", "write"):
        path = workspace.resolve(access.target)
        if access.kind == "write" and path.is_relative_to(SOURCE_DIR):
            return Decision("deny", "graphcoder's installed source is not writable.")
    if yes or access.kind in ("read", "manage"):
        return Decision("allow")
    return Decision("ask", "It changes a file." if access.kind == "write" else "It runs a command.")
