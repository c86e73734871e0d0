"""Reads JSON as people write it by hand: with comments and trailing commas."""

import json
import re
from typing import Any

from graphcoder.text import decode_saved

# A string or a comment that is never closed runs to the end, so that nothing is scanned twice.
_STRING = r'(?P<string>"(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/|(?P<open>/\*.*)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)


def parse(data: bytes) -> Any:
    """Raises ValueError, with the place in the file. An empty file is an empty table."""
    text = _TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, decode_saved(data)))
    try:
        return json.loads(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _blanked(match: re.Match[str]) -> str:
    return match[0] if match.lastgroup else re.sub(r"[^\n]", " ", match[0])
