"""Reads what users write in Markdown: subagents, prompts, and the front matter of any such file."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from graphcoder.config.rules import tool_name
from graphcoder.config.sources import read_bytes
from graphcoder.encoding import decode_saved
from graphcoder.errors import UsageError
from graphcoder.locations import read_user_file, settings_dir
from graphcoder.text import clip, one_line

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_PLAIN_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.MULTILINE)

DEFAULT_AGENT = "general-purpose"
READ_ONLY_TOOLS = ("Read", "Glob", "Grep", "LS", "SearchCode")
MOST_AGENTS = 40
MAX_PROMPT_CHARS = 40_000


class AgentType(TypedDict):
    description: str
    prompt: str
    tools: list[str] | None
    """The names of its tools, or None for all of them."""


BUILT_IN_AGENTS: dict[str, AgentType] = {
    DEFAULT_AGENT: {"description": "any work", "prompt": "", "tools": None},
    "explore": {
        "description": "only reads; several run at once",
        "prompt": "You can only read. Report what you find, with paths and line numbers.",
        "tools": list(READ_ONLY_TOOLS),
    },
}


def read_document(path: Path) -> tuple[dict[str, Any], str]:
    """Return a file's YAML fields and its body. Raises UsageError if it cannot be read."""
    text = decode_saved(read_bytes(path))
    if (front := _FRONT.match(text)) is None:
        return {}, text.strip()
    return _fields(front[1]), text[front.end() :].strip()


def _fields(text: str) -> dict[str, Any]:
    import yaml

    try:
        # This loader gives only strings, lists and tables, so `name: no` stays a word.
        fields = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        fields = None
    if isinstance(fields, dict):
        return fields
    # People write `description: Use when: …`, which is not YAML.
    return {key: value.strip() for key, value in _PLAIN_FIELD.findall(text)}


def agent_types(
    root: Path, may_read: Callable[[Path], bool]
) -> tuple[dict[str, AgentType], list[str]]:
    """Read the subagents' files, the project's over the user's. Also return any notices."""
    found: dict[str, AgentType] = {}
    notices = []
    for path in _agent_files(root, may_read):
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
        prompt, tools = clip(body, MAX_PROMPT_CHARS), _agent_tools(fields.get("tools"))
        found[name] = {"description": description, "prompt": prompt, "tools": tools}
    return found, notices


def _agent_files(root: Path, may_read: Callable[[Path], bool]) -> Iterator[Path]:
    yield from _markdown_files(settings_dir() / "agents")
    for folder in (".claude", ".graphcoder"):
        yield from filter(may_read, _markdown_files(root / folder / "agents"))


def _markdown_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".md" and path.is_file())
    return sorted(path for path in files if path.stem.lower() != "readme")


def _agent_tools(listed: Any) -> list[str] | None:
    """Return the tools' names. `Bash(git *)` gives Bash: permission rules say what it may run."""
    if listed in (None, "", "*"):
        return None
    text = " ".join(map(str, listed)) if isinstance(listed, list) else str(listed)
    return [tool_name(name) for name in re.findall(r"[\w*.-]+", re.sub(r"\([^)]*\)", "", text))]


def prompts_dir() -> Path:
    return settings_dir() / "prompts"


def prompt_names() -> list[str]:
    return sorted(path.name for path in prompts_dir().glob("[!.]*") if path.is_file())


def read_prompt(name: str) -> str:
    """Return one of the user's prompts. `name` may lack its extension."""
    names = prompt_names()
    found = [other for other in names if other == name] + [n for n in names if Path(n).stem == name]
    if not found:
        remedy = f"There are: {', '.join(names)}." if names else "Save one there as a text file."
        raise UsageError(f"There is no prompt {name!r} in {prompts_dir()}.", remedy)
    text = read_user_file(prompts_dir() / found[0]).strip()
    if len(text) > MAX_PROMPT_CHARS:
        cause = f"The prompt {name!r} is over {MAX_PROMPT_CHARS:,} characters."
        raise UsageError(cause, "Shorten it.")
    return text
