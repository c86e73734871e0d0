"""The slash commands that people write as Markdown files."""

from graphcoder.graph.starting.setup import workspace_of
from graphcoder.graph.starting.slash_commands import command_for
from graphcoder.text import one_line
from graphcoder.ui.shell.session import Session
from graphcoder.workspace.skills import find_commands


def rows(session: Session, taken: list[str]) -> dict[str, str]:
    """From usage to help, without those that a built-in command hides. Blocks."""
    if session.setup is None:
        return {}
    found = {}
    for name, command in find_commands(workspace_of({"setup": session.setup})).items():
        hint = command.fields.get("argument-hint") or ""
        # To YAML, the usual `[file]` is a list.
        hint = " ".join(f"[{word}]" for word in hint) if isinstance(hint, list) else str(hint)
        if f"/{name}" not in taken:
            found[f"/{name} {one_line(hint, 30)}".strip()] = one_line(command.description, 100)
    return found


def is_written(session: Session, line: str) -> bool:
    """Blocks."""
    if session.setup is None:
        return False
    return command_for(workspace_of({"setup": session.setup}), line) is not None
