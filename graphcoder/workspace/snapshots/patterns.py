"""The patterns of one .gitignore, matched against one path at a time, on bytes as git does.

A walk asks about a folder before its contents, so unlike pathspec's, a pattern here never
matches on behalf of a parent. That is what makes `*`, `!*/`, `!*.py` come out as in git.
"""

import codecs
import fnmatch
import functools
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

_TOKEN = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:[a-z]+:\]|\\.|[^]])*)\]|(.)", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": string.whitespace,
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}

_Segment = re.Pattern[bytes] | None
"""None is `**`."""


class _Pattern(NamedTuple):
    segments: tuple[_Segment, ...]
    name: re.Pattern[bytes]
    ignores: bool
    folders_only: bool


class Patterns:
    def __init__(self, text: bytes) -> None:
        lines = text.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
        self._patterns = [pattern for line in reversed(lines) if (pattern := _parse(line))]
        # Most names match no pattern at all, which one regex can tell.
        self._any_name = re.compile(b"|".join(pattern.name.pattern for pattern in self._patterns))

    def ignores(self, folder: bytes, name: bytes, is_folder: bool) -> bool | None:
        """None if no pattern speaks of it. `folder` is relative, and empty or ends in a slash."""
        if not self._any_name.match(name):
            return None
        for pattern in self._patterns:
            applies = (is_folder or not pattern.folders_only) and pattern.name.match(name)
            if applies and _matches(pattern.segments, folder.split(b"/")[:-1]):
                return pattern.ignores
        return None


@functools.lru_cache(maxsize=1024)
def compile_patterns(text: bytes) -> Patterns:
    return Patterns(text)


def _parse(line: str) -> _Pattern | None:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    backslashes = len(trimmed) - len(trimmed.rstrip("\\"))
    line = line[: len(trimmed) + backslashes % 2]
    body = line.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    parts = body.removeprefix("/").split("/") if "/" in body else ["**", body]
    if parts[-1] == "**":
        parts.append("*")
    segments = tuple(None if part == "**" else _compile(part) for part in parts[:-1])
    return _Pattern(segments, _compile(parts[-1]), not line.startswith("!"), line.endswith("/"))


def _compile(part: str) -> re.Pattern[bytes]:
    # fnmatch's regexes do not backtrack without bound, whatever the pattern.
    return re.compile(fnmatch.translate(_TOKEN.sub(_for_fnmatch, part)).encode("latin-1"))


def _for_fnmatch(token: re.Match[str]) -> str:
    escaped, negation, members, plain = token.groups()
    if plain:
        return str(plain)
    if escaped:
        return f"[{escaped}]" if escaped in "*?[" else str(escaped)
    members = re.sub(r"\[:([a-z]+):\]", lambda match: _CLASSES.get(match[1], ""), members)
    members = re.sub(r"\\(.)", r"\1", members)
    return f"[{'!' if negation else ''}{members}]"


def _matches(segments: Sequence[_Segment], names: Sequence[bytes]) -> bool:
    reached = {0}
    for segment in segments:
        if segment is None:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and segment.match(names[at])}
        if not reached:
            return False
    return len(names) in reached
