"""The user's own prompt files, one of which can be added to the system prompt."""

from pathlib import Path

from graphcoder.config.saving import read_record
from graphcoder.errors import UsageError
from graphcoder.locations import settings_dir

MAX_CHARS = 40_000


def prompts_dir() -> Path:
    return settings_dir() / "prompts"


def prompt_names() -> list[str]:
    return sorted(path.name for path in prompts_dir().glob("[!.]*") if path.is_file())


def read_prompt(name: str) -> str:
    """The name may lack its extension."""
    names = prompt_names()
    found = [other for other in names if other == name] + [n for n in names if Path(n).stem == name]
    if not found:
        remedy = f"There are: {', '.join(names)}." if names else "Save one there as a text file."
        raise UsageError(f"There is no prompt {name!r} in {prompts_dir()}.", remedy)
    text = read_record(prompts_dir() / found[0]).strip()
    if len(text) > MAX_CHARS:
        raise UsageError(f"The prompt {name!r} is over {MAX_CHARS:,} characters.", "Shorten it.")
    return text
