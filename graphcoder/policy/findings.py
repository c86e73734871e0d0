"""What the rules say about one call, before `--yes`, the mode and the defaults are weighed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from graphcoder.policy.policy import Policy


class FileUse(NamedTuple):
    kind: Literal["read", "write"]
    forms: Sequence[Path]
    """The path as it is spelled, then as it resolves."""
    by_program: bool = False
    """A program opens it. Then the command is what needs allowing, and the file only restricts."""


@dataclass
class Findings:
    """Each list holds sentences for a person, or the model, to read."""

    policy: Policy
    denied: list[str] = field(default_factory=list)
    too_wide: list[str] = field(default_factory=list)
    """Refusals that say how else to do it."""
    powerful: list[str] = field(default_factory=list)
    """Changes to what agents may do. These ask even with `--yes`."""
    asked: list[str] = field(default_factory=list)
    """Reasons to ask that come from ask rules."""
    doubts: list[str] = field(default_factory=list)
    """What allowing the whole tool does not cover, such as a path outside the workspace."""
    edits: list[str] = field(default_factory=list)
    """Writes in the workspace that no rule allows."""
    commands: list[str] = field(default_factory=list)
    """Commands that no rule allows, and that are not plainly read-only."""
    changes: bool = False
    """The call may change something, whether or not that is allowed."""
    by_rule: bool = True
    """Allow rules cover the whole call."""

    def match(self, denied_by: str | None, asked_by: str | None) -> None:
        if denied_by:
            self.denied.append(f"This call is denied by the rule {denied_by}.")
        if asked_by:
            self.asked.append(f"The rule {asked_by} asks first.")
