"""What the rules say about one call, before `--yes`, the mode and the defaults are weighed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphcoder.policy.policy import Policy


@dataclass
class Findings:
    """Each list holds sentences for a person, or the model, to read."""

    policy: Policy
    denied: list[str] = field(default_factory=list)
    too_wide: list[str] = field(default_factory=list)
    """Refusals that say how else to do it."""
    powerful: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    """From ask rules."""
    doubts: list[str] = field(default_factory=list)
    """What allowing the whole tool does not cover, such as a path outside the workspace."""
    edits: list[str] = field(default_factory=list)
    """Writes in the workspace that no rule allows."""
    commands: list[str] = field(default_factory=list)
    """Commands that no rule allows, and that are not plainly read-only."""
    changes: bool = False
    """It may change something, allowed or not."""
    by_rule: bool = True
    """Allow rules cover all of it."""

    def read(self, *forms: Path) -> None:
        """The last form is the resolved one."""
        self.restrict_read(*forms)
        if not self.policy.allow.for_path("Read", *forms):
            self.by_rule = False
            if not self.policy.workspace.contains(forms[-1]):
                self.doubts.append(f"It reads {forms[-1]}, outside the workspace.")

    def restrict_read(self, *forms: Path) -> None:
        if why := self.policy.read_denial(*forms):
            self.denied.append(f"Reading {self._name(forms)} is denied {why}.")
        elif rule := self.policy.ask.for_path("Read", *forms):
            self.asked.append(f"It reads {self._name(forms)}, and the rule {rule} asks first.")

    def write(self, *forms: Path) -> None:
        self.restrict_write(self.policy.write_denial(*forms), *forms)
        if not self.policy.allow.for_path("Edit", *forms):
            self.by_rule = False
            if self.policy.workspace.contains(forms[-1]):
                self.edits.append("It changes a file.")
            else:
                self.doubts.append(f"It changes {forms[-1]}, outside the workspace.")

    def write_by_tool(self, *forms: Path) -> None:
        """Attempts that are discarded must leave nothing behind."""
        self.write(*forms)
        workspace = self.policy.workspace
        if workspace.origin and not forms[-1].is_relative_to(workspace.root):
            self.denied.append(f"An attempt cannot change {forms[-1]}, which is not in its copy.")

    def restrict_write(self, denial: str | None, *forms: Path) -> None:
        self.changes = True
        name = self._name(forms)
        if denial:
            self.denied.append(f"Writing {name} is denied {denial}.")
        if self.policy.grants_power(*forms):
            self.powerful.append(f"It changes {name}, which decides what agents may do.")
        if rule := self.policy.ask.for_path("Edit", *forms):
            self.asked.append(f"It changes {name}, and the rule {rule} asks first.")

    def external(self, name: str, arguments: Mapping[str, Any]) -> None:
        """`name` is in the server's own spelling, which a rule may use too."""
        policy = self.policy
        self.match(policy.deny.for_call(name, arguments), policy.ask.for_call(name, arguments))
        self.changes = True
        self.by_rule = bool(policy.allow.for_tool(name))
        self.commands.append("It is a tool of an MCP server, which may do anything.")

    def match(self, denied_by: str | None, asked_by: str | None) -> None:
        if denied_by:
            self.denied.append(f"This call is denied by the rule {denied_by}.")
        if asked_by:
            self.asked.append(f"The rule {asked_by} asks first.")

    def _name(self, forms: tuple[Path, ...]) -> str:
        return self.policy.workspace.name(forms[0])
