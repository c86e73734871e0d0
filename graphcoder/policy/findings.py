"""What the rules say about one call, before `--yes`, the mode and the defaults are weighed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphcoder.policy.policy import Policy


@dataclass
class Findings:
    """Each list holds sentences for a person, or the model, to read.

    A file's `forms` are its path as it is spelled, then as it resolves. If it is opened
    `by_program`, the command is what needs allowing, and the file only restricts.
    """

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

    def note_read(self, forms: Sequence[Path], *, by_program: bool = False) -> None:
        policy = self.policy
        if denial := policy.read_denial(*forms):
            self.denied.append(f"Reading {policy.workspace.name(forms[0])} is denied {denial}.")
        elif rule := policy.ask.for_path("Read", *forms):
            name = policy.workspace.name(forms[0])
            self.asked.append(f"It reads {name}, and the rule {rule} asks first.")
        if by_program or policy.allow.for_path("Read", *forms):
            return
        self.by_rule = False
        if not policy.workspace.contains(forms[-1]):
            self.doubts.append(f"It reads {forms[-1]}, outside the workspace.")

    def note_write(self, forms: Sequence[Path], *, by_program: bool = False) -> None:
        policy = self.policy
        name = policy.workspace.name(forms[0])
        self.changes = True
        if denial := policy.edit_denial(*forms) if by_program else policy.write_denial(*forms):
            self.denied.append(f"Writing {name} is denied {denial}.")
        if policy.grants_power(*forms):
            self.powerful.append(f"It changes {name}, which decides what agents may do.")
        if rule := policy.ask.for_path("Edit", *forms):
            self.asked.append(f"It changes {name}, and the rule {rule} asks first.")
        if by_program or policy.allow.for_path("Edit", *forms):
            return
        self.by_rule = False
        if policy.workspace.contains(forms[-1]):
            self.edits.append("It changes a file.")
        else:
            self.doubts.append(f"It changes {forms[-1]}, outside the workspace.")
