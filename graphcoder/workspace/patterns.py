"""Glob patterns, for ignore files, permission rules and the search tools."""

import codecs
import functools
import re
from collections.abc import Iterator

from graphcoder.errors import ActionError

MAX_ALTERNATIVES = 256

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_WILDCARD = re.compile(r"[*?[\\]")
_NAMED_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def translate(pattern: str) -> str:
    """A regular expression for whole relative paths, with no capturing group.

    Every wildcard but the last settles on its first fit, so that matching never explodes.
    """
    runs = [""]
    segments = pattern.split("/")
    if segments[-1] == "**":
        segments.append("*")
    for segment in segments:
        if segment == "**":
            runs.append("")
        else:
            runs[-1] += _segment(segment) + "/"
    runs[-1] = runs[-1].removesuffix("/")
    return _with_gaps(runs, "(?:[^/]+/)*")


class FilePattern:
    """A glob with `**` and `{a,b}`. One that has no slash matches names at any depth."""

    def __init__(self, pattern: str) -> None:
        globs = [_rooted(glob) for glob in _expand(pattern)]
        self._fixed_starts = [_WILDCARD.split(glob)[0] for glob in globs]
        # Web frameworks have folders named like `[id]`, and models do not escape them.
        globs += [glob.replace("[", r"\[") for glob in globs if "[" in glob]
        self._regex = re.compile("|".join(map(translate, globs)))

    def matches(self, relative: str) -> bool:
        return self._regex.fullmatch(relative) is not None

    def may_match_under(self, folder: str) -> bool:
        folder += "/"
        starts = self._fixed_starts
        return any(start.startswith(folder) or folder.startswith(start) for start in starts)


def _rooted(glob: str) -> str:
    if "/" not in glob.rstrip("/"):
        glob = f"**/{glob}"
    glob = glob.removeprefix("./")
    return f"{glob}**" if glob.endswith("/") else glob


def _expand(pattern: str) -> list[str]:
    globs = {pattern}
    while any(map(_BRACES.search, globs)):
        globs = {choice for glob in globs for choice in _choices(glob)}
        if len(globs) > MAX_ALTERNATIVES:
            raise ActionError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Use fewer.")
    return sorted(globs)


def _choices(glob: str) -> Iterator[str]:
    if braces := _BRACES.search(glob):
        for choice in braces[1].split(","):
            yield glob[: braces.start()] + choice.strip() + glob[braces.end() :]
    else:
        yield glob


def _segment(segment: str) -> str:
    runs = [""]
    for token in _TOKEN.findall(segment):
        if token == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        elif token.startswith("[") and len(token) > 1:
            runs[-1] += _character_class(token[1:-1])
        else:
            runs[-1] += re.escape(token[-1])
    return "(?=[^/])" + _with_gaps(runs, "[^/]*")


def _with_gaps(runs: list[str], gap: str) -> str:
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"(?>{gap}?{run})" for run in middle) + gap + last


def _character_class(body: str) -> str:
    negated = body.startswith(("!", "^"))
    members = ""
    for name, low, high in _MEMBER.findall(body[1:] if negated else body):
        if name:
            members += _NAMED_CLASSES.get(name, "")
        else:
            members += f"{re.escape(low)}-{re.escape(max(low, high))}"
    if negated:
        return f"[^/{members}]"
    return f"(?!/)[{members}]" if members else "(?!)"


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
