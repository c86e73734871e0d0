"""The patterns of one ignore file, matched byte by byte as git does."""

import codecs
import functools
import re

from graphcoder.workspace.finding.globs import translate


class Patterns:
    def __init__(self, text: bytes) -> None:
        lines = text.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
        # The last pattern that matches decides, so it is tried first.
        rules = [rule for line in reversed(lines) if (rule := _trim(line))]
        self._ignores = [not rule.startswith("!") for rule in rules]
        self._regex = re.compile("|".join(f"({_regex(rule)})" for rule in rules).encode("latin-1"))
        # Most names fit the end of no pattern, which is much quicker to tell.
        names = (translate(_glob(rule).rpartition("/")[2]) for rule in rules)
        self._names = re.compile("|".join(names).encode("latin-1"))

    def ignores(self, folder: bytes, name: bytes, is_folder: bool) -> bool | None:
        """None if no pattern speaks of it. `folder` is relative, and empty or ends in a slash."""
        if not self._names.fullmatch(name):
            return None
        match = self._regex.fullmatch(folder + name + b"/" * is_folder)
        return self._ignores[match.lastindex - 1] if match and match.lastindex else None


@functools.lru_cache(maxsize=1024)
def compile_patterns(text: bytes) -> Patterns:
    return Patterns(text)


def _trim(line: str) -> str:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    backslashes = len(trimmed) - len(trimmed.rstrip("\\"))
    return "" if line.startswith("#") else line[: len(trimmed) + backslashes % 2]


def _glob(rule: str) -> str:
    return rule.removeprefix("!").removesuffix("/")


def _regex(rule: str) -> str:
    glob = _glob(rule)
    rooted = glob.removeprefix("/") if "/" in glob else f"**/{glob}"
    return translate(rooted) + ("/" if rule.endswith("/") else "/?")
