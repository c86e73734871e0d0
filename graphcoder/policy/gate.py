"""Decides whether a call may run, must ask first, or is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from graphcoder.policy import commands, web
from graphcoder.policy.access import Access
from graphcoder.policy.findings import Findings
from graphcoder.policy.policy import Policy

Verdict = Literal["allow", "ask", "deny"]

_PLAN = (
    "Plan mode is on, so nothing may change, and only plainly read-only commands run. "
    "Read what you need, then give your plan to ExitPlanMode."
)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str = ""
    outside: Path | None = None
    """The path outside the workspace that the tool needs, if the call runs."""
    addresses: web.Addresses = field(default_factory=dict)
    """Where a fetch may connect, if the call runs."""


def decide(
    policy: Policy,
    tool: str,
    access: Access,
    arguments: Mapping[str, Any],
    *,
    yes: bool,
    hook: Decision | None = None,
) -> Decision:
    """Blocks. Raises ActionError for a path that is unusable.

    A hook's ask counts as an ask rule. Its allow settles only what no rule restricts.
    """
    found, outside, addresses = Findings(policy), None, web.Addresses()
    found.match(policy.deny.for_call(tool, arguments), policy.ask.for_call(tool, arguments))
    if access.kind == "run":
        sandboxed = policy.settings.sandbox and not access.leaves_sandbox
        commands.examine(access.target, found, sandboxed=sandboxed)
        _examine_both_places(access.target, found, sandboxed)
    elif access.kind in ("read", "write"):
        resolved = policy.workspace.locate(access.target)
        note = found.read if access.kind == "read" else found.write_by_tool
        note(policy.workspace.spelled(access.target), resolved)
        outside = None if policy.workspace.contains(resolved) else resolved
    elif access.kind == "fetch":
        addresses = web.examine(tool, access.target, found, yes=yes)
    elif access.kind == "external":
        found.external(access.target, arguments)
    elif access.kind == "delegate":
        name = access.target
        found.match(policy.deny.for_agent(name), policy.ask.for_agent(name))
        found.by_rule = bool(policy.allow.for_agent(name))
    else:
        found.by_rule = False

    if found.denied:
        return Decision("deny", f"{found.denied[0]} Do not try another way to do it.")
    if found.too_wide:
        return Decision("deny", found.too_wide[0])
    if policy.mode == "plan" and found.changes:
        return Decision("deny", _PLAN)
    found.asked += [f"A hook asks: {hook.reason}"] if hook and hook.verdict == "ask" else []
    reason = _why_ask(found, tool, access, yes, vouched=bool(hook and hook.verdict == "allow"))
    if reason and policy.mode == "dontAsk":
        return Decision("deny", f"{reason} That needs approval, which dontAsk mode refuses.")
    return Decision("ask" if reason else "allow", reason, outside, addresses)


def verdict_on_reading(policy: Policy, path: str) -> Verdict:
    """For showing a file that the model has not asked for. Blocks, and raises like `decide`."""
    return decide(policy, "Read", Access("read", path), {"file_path": path}, yes=False).verdict


def _examine_both_places(command: str, found: Findings, sandboxed: bool) -> None:
    """A command in a copy may reach its files by the origin's path, and the origin's neighbours."""
    policy = found.policy
    if policy.workspace.origin is None:
        return
    relocated = command.replace(str(policy.workspace.origin), str(policy.workspace.root))
    readings = [(relocated, policy)] if relocated != command else []
    for text, where in readings + ([(command, policy.of_origin)] if ".." in command else []):
        commands.examine(text, also := Findings(where), sandboxed=sandboxed)
        found.denied += also.denied
        found.too_wide += also.too_wide
        found.powerful += also.powerful
        found.asked += also.asked


def _why_ask(found: Findings, tool: str, access: Access, yes: bool, vouched: bool) -> str:
    policy = found.policy
    if found.powerful:
        return found.powerful[0]
    if yes:
        return ""
    if access.kind == "plan":
        return "Accepting the plan ends plan mode."
    if found.asked:
        return found.asked[0]
    if policy.mode == "bypassPermissions":
        return ""
    if access.leaves_sandbox:
        return "It runs a command outside the sandbox."
    if vouched or (access.kind == "run" and policy.settings.sandbox):
        return ""
    return found.doubts[0] if found.doubts else _by_default(found, tool, access)


def _by_default(found: Findings, tool: str, access: Access) -> str:
    policy = found.policy
    if found.by_rule or policy.allow.for_tool(tool):
        return ""
    may_edit = policy.mode == "acceptEdits" or policy.allow.for_tool("Edit")
    if may_edit and access.kind == "write":
        return ""
    approval = policy.approval(tool)
    if approval == "auto":
        return ""
    reasons = [*found.commands, *([] if may_edit else found.edits)]
    if approval == "ask":
        reasons.append(f"The settings ask about every use of {tool}.")
    return reasons[0] if reasons else ""
