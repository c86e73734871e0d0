"""Chooses the handlers for an event."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphcoder.config.hooks import Handler, HookEvent
from graphcoder.config.rules import parse_rule
from graphcoder.config.settings import RunSettings, Settings
from graphcoder.policy import commands, web
from graphcoder.policy.access import Access
from graphcoder.policy.findings import Findings
from graphcoder.policy.patterns import PathPatterns
from graphcoder.policy.policy import Policy

# A hook that guards or formats edits must not be passed by with another editing tool.
_ALSO_CALLED = {"Task": "Agent", "MultiEdit": "Edit", "ReplaceLines": "Edit"}


def handlers_for(
    settings: Settings, event: HookEvent, subject: str | None, alias: str = ""
) -> list[Handler]:
    """`subject` is what matchers are tried on; None for an event that ignores them."""
    groups = () if settings.disable_hooks else settings.hooks.get(event, ())
    if subject is not None:
        names = {subject, alias or subject, _ALSO_CALLED.get(subject, subject)}
        groups = tuple(group for group in groups if any(map(group.matches, names)))
    return [handler for group in groups for handler in group.hooks if handler.type == "command"]


def meets(
    condition: str, root: Path, tool: str, access: Access, arguments: Mapping[str, Any]
) -> bool:
    """Whether a call matches a handler's `if`, which is read as an ask rule is. Blocks."""
    rule = parse_rule(condition, "ask")
    policy = Policy(root, RunSettings.model_validate({"permissions": {"ask": [condition]}}))
    if policy.ask.for_call(tool, arguments):
        return True
    if rule.tool == "Bash" and access.kind == "run":
        found = Findings(policy)
        commands.examine(access.target, found, sandboxed=False)
        return bool(found.asked)
    if access.kind == "external":
        return policy.ask.for_call(access.target, arguments) is not None
    if rule.tool == tool == "WebFetch":
        return policy.ask.for_domain(web.host_of(web.parse_url(access.target))) is not None
    if rule.tool == "Task" and access.kind == "delegate":
        return policy.ask.for_agent(access.target) is not None
    family = {"read": "Read", "write": "Edit"}.get(access.kind)
    if not (family and rule.specifier and rule.tool in (tool, family)):
        return False
    patterns, workspace = PathPatterns([rule.specifier], root, broad=True), policy.workspace
    forms = (workspace.spelled(access.target), workspace.locate(access.target))
    return any(map(patterns.match, forms))
