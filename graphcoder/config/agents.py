"""The kinds of subagent: two built in, and any that Markdown files describe."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from graphcoder.config.front_matter import read_document
from graphcoder.config.rules import tool_name
from graphcoder.errors import UsageError
from graphcoder.locations import settings_dir
from graphcoder.text import clip, one_line

DEFAULT_AGENT = "general-purpose"
READING = ("Read", "Glob", "Grep", "LS", "SearchCode")
MOST_AGENTS = 40
_LONGEST_PROMPT = 40_000


class AgentType(TypedDict):
    description: str
    prompt: str
    tools: list[str] | None
    """None for all."""


BUILT_IN: dict[str, AgentType] = {
    DEFAULT_AGENT: {"description": "any work", "prompt": "", "tools": None},
    "explore": {
        "description": "only reads; several run at once",
        "prompt": "You can only read. Report what you find, with paths and line numbers.",
        "tools": list(READING),
    },
}


def agent_types(
    root: Path, may_read: Callable[[Path], bool]
) -> tuple[dict[str, AgentType], list[str]]:
    """The project's beat the user's. Also returns what the user should be told. Blocks."""
    found: dict[str, AgentType] = {}
    notices = []
    for path in _files(root, may_read):
        try:
            fields, body = read_document(path)
        except UsageError as error:
            notices.append(f"Skipping a subagent. {error.cause}")
            continue
        name = re.sub(r"[^\w.-]+", "-", str(fields.get("name") or path.stem))[:64]
        if len(found) == MOST_AGENTS and name not in found:
            notices.append(f"Only the first {MOST_AGENTS} subagents are offered.")
            break
        description = one_line(str(fields.get("description") or body)[:1000], 200)
        prompt, tools = clip(body, _LONGEST_PROMPT), _tools(fields.get("tools"))
        found[name] = {"description": description, "prompt": prompt, "tools": tools}
    return found, notices


def _files(root: Path, may_read: Callable[[Path], bool]) -> Iterator[Path]:
    yield from _markdown(settings_dir() / "agents")
    for folder in (".claude", ".graphcoder"):
        yield from filter(may_read, _markdown(root / folder / "agents"))


def _markdown(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".md" and path.is_file())
    return sorted(path for path in files if path.stem.lower() != "readme")


def _tools(listed: Any) -> list[str] | None:
    """`Bash(git *)` gives the tool. What it may run is for the permission rules to say."""
    if listed in (None, "", "*"):
        return None
    text = " ".join(map(str, listed)) if isinstance(listed, list) else str(listed)
    return [tool_name(name) for name in re.findall(r"[\w*.-]+", re.sub(r"\([^)]*\)", "", text))]
