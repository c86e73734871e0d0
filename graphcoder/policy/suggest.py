"""The narrow allow rule that a person can be offered along with an approval."""

import re

from graphcoder.config.rules import absolute_pattern, escaped
from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.policy.shell.script import parse
from graphcoder.policy.web import host_of, parse_url
from graphcoder.workspace.paths import Workspace

_LONGEST_RULE = 300
# After these starts the arguments choose what to test or build, not what to run.
_SAFE_START = re.compile(
    r"((uv|poetry) run )?(python3? -m )?(pytest|unittest|mypy|ruff (check|format))(?= |$)"
    r"|(npm|pnpm|yarn|bun) (test|run \w[\w:.-]*)(?= |$)"
    r"|(cargo (test|build|check|clippy|fmt)|go (test|build|vet)|git (add|commit))(?= |$)"
)


def narrow_rule(tool_name: str, access: Access, workspace: Workspace) -> str | None:
    """Return a short rule that covers the call and little else, if there is one. Reads the disk."""
    if access.leaves_sandbox:
        return None
    if access.kind == "manage":
        return tool_name
    if access.kind == "run":
        rule = _for_command(access.target.strip(), workspace)
    elif access.kind == "fetch":
        host = host_of(parse_url(access.target))
        rule = None if "*" in host else f"WebFetch(domain:{host})"
    else:
        rule = _for_path(access, workspace)
    return rule if rule and len(rule) <= _LONGEST_RULE and rule.isprintable() else None


def _for_command(command: str, workspace: Workspace) -> str | None:
    script = parse(command, workspace.root)
    if not script.parsed or script.opaque or not script.parts:
        return None
    if len(script.parts) == 1 and not script.redirects and (start := _SAFE_START.match(command)):
        return f"Bash({start[0]} *)"
    # A rule has no way to say that a `*` is meant literally.
    return None if "*" in command else f"Bash({command})"


def _for_path(access: Access, workspace: Workspace) -> str | None:
    try:
        path = workspace.locate(access.target)
    except ActionError:
        return None
    if path != workspace.spelled(access.target) or str(path) != str(path).strip():
        return None
    tool = "Read" if access.kind == "read" else "Edit"
    if path.is_relative_to(workspace.root):
        return f"{tool}(/{escaped(path.relative_to(workspace.root))})"
    return f"{tool}({absolute_pattern(path)})"
