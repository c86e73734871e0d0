"""Prompt text. Each prompt is a Markdown file in this folder, with `$name` for its values."""

from pathlib import Path
from string import Template

# Read on import, so that no node blocks on a file.
_TEMPLATES = {
    path.stem: Template(path.read_text(encoding="utf-8").strip())
    for path in Path(__file__).parent.glob("*.md")
}


def prompt(name: str, /, **values: object) -> str:
    return _TEMPLATES[name].substitute(values).strip()
