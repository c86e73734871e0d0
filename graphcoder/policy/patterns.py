"""Matches absolute paths against the gitignore patterns of rules."""

import os
import re
import sys
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from graphcoder.config.rules import escaped
from graphcoder.workspace.finding.globs import translate

_FIXED = re.compile(r"(?:\\.|[^*?[\\])*", re.DOTALL)
_PLAIN_NAME = re.compile(r"(?!\.+$)[\w.*-]+")
_ONE_FOLDER = re.compile(r"[^/]+/\*\*")


def unescaped(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL)


def is_fixed(pattern: str) -> bool:
    return _FIXED.fullmatch(pattern) is not None


class PathPatterns:
    """A pattern covers what it matches and all that is inside. `!pattern` lifts earlier ones.

    Patterns that restrict are `broad`: where there is doubt about their reach, they match.
    Making one resolves links, so it blocks.
    """

    def __init__(
        self, patterns: Iterable[str], root: Path, *, broad: bool, copy: Path | None = None
    ) -> None:
        """A path in `copy`, or next to it, is matched as the same path in or next to `root`."""
        self._copy = copy
        self._root = root
        self._broad = broad
        # macOS opens `.ENV` as `.env`.
        self._flags = re.DOTALL | (re.I if broad and sys.platform == "darwin" else re.NOFLAG)
        # Compiling them all takes longer than a small task's other work, and few are ever needed.
        self._latest_first = [
            (pattern, self._needed_word(bare), f"(?:{self._regex(bare)})(?:/.*)?")
            for pattern in reversed(list(patterns))
            for bare in [pattern.removeprefix("!")]
        ]
        self._compiled: dict[str, re.Pattern[str]] = {}

    def match(self, path: Path) -> str | None:
        """The pattern that covers `path`."""
        if self._copy and path.is_relative_to(self._copy.parent):
            path = self._root.parent / path.relative_to(self._copy.parent)
        text = str(path)
        for pattern, word, regex in self._latest_first:
            if word in text:
                if regex not in self._compiled:
                    self._compiled[regex] = re.compile(regex, self._flags)
                if self._compiled[regex].fullmatch(text):
                    return None if pattern.startswith("!") else pattern
        return None

    def _needed_word(self, pattern: str) -> str:
        """What every matching path holds; nothing if that is unsure, as where a link may lead."""
        if self._flags & re.I or not _PLAIN_NAME.fullmatch(pattern):
            return ""
        return max(pattern.split("*"), key=len)

    def _regex(self, pattern: str) -> str:
        if pattern.startswith("//"):
            return self._absolute(pattern[1:])
        if pattern == "~" or pattern.startswith("~/"):
            return self._absolute(escaped(Path.home()) + pattern[1:])
        glob = pattern.rstrip("/")
        if self._broad:
            glob = glob.removeprefix("./")
        is_name = "/" not in glob or (self._broad and _ONE_FOLDER.fullmatch(glob))
        if not is_name or glob.partition("/")[0] in ("", ".", ".."):
            in_root = self._absolute(f"{escaped(self._root)}/{glob}")
            if not (self._broad and glob.startswith("**/")):
                return in_root
        # Folders above the workspace do not count: it may well lie in one called node_modules.
        root = re.escape(str(self._root).rstrip("/"))
        is_anywhere = self._broad and glob.strip("*/")
        start = f"(?:{root}/|(?!{root}(?:/|$))/)" if is_anywhere else f"{root}/"
        return start + translate(f"**/{glob}")

    def _absolute(self, pattern: str) -> str:
        segments = [part for part in os.path.normpath(pattern).split("/") if part]
        fixed = list(takewhile(is_fixed, segments))
        rest = "/".join(segments[len(fixed) :])
        start = "/" + unescaped("/".join(fixed))
        starts = {start, os.path.realpath(start)} if self._broad and "\0" not in start else {start}
        either = "|".join(re.escape(start.rstrip("/")) for start in sorted(starts))
        return f"(?:{either})" + (f"/{translate(rest)}" if rest else "")
