"""Markdown files that begin with YAML fields, as subagents, skills and commands do."""

import re
from pathlib import Path
from typing import Any

from graphcoder.config.sources import read_bytes
from graphcoder.text import decode_saved

_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_PLAIN_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.MULTILINE)


def read_document(path: Path) -> tuple[dict[str, Any], str]:
    """Its fields and its body. Blocks, and raises UsageError if it cannot be read."""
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
