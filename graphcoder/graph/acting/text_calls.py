"""Notices a reply that ends with a tool call written as text. Such a call never runs."""

import json
import re
from collections.abc import Collection

_START = re.compile(r'\{\s*"name"\s*:')
_CLOSING = re.compile(r"(\s|```|\]|</\w+>)*")


def written_call(text: str, tools: Collection[str]) -> str | None:
    """The tool's name. A call that prose follows is taken for a quotation."""
    for start in list(_START.finditer(text))[-5:]:
        try:
            data, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        is_call = str(data["name"]) in tools and isinstance(data.get("arguments"), dict)
        if is_call and _CLOSING.fullmatch(text, end):
            return str(data["name"])
    return None
