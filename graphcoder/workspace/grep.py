"""Finds the lines that match a regular expression.

One matcher, in Python, decides every result. Where ripgrep is installed it first rules out the
files that cannot match, which is most of the work. So results are the same with and without it,
and ripgrep sees no file but those that it is handed.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod
from pathlib import Path
from typing import NamedTuple

import regex  # type: ignore[import-untyped, unused-ignore]

from graphcoder.encoding import SNIFFED_BYTES, looks_binary
from graphcoder.environment import command_environment
from graphcoder.errors import ActionError
from graphcoder.redaction import redact
from graphcoder.workspace.files import MAX_FILE_BYTES, read_bytes, read_start
from graphcoder.workspace.paths import find_program
from graphcoder.workspace.text import TextFile, each_line
from graphcoder.workspace.walk import Deadline

LINE_SECONDS = 2.0
MAX_LINE_CHARS = 300
MAX_REPEATS = 100_000

_BATCH_FILES = 1000
_RIPGREP_SECONDS = 5
_WHOLE_FILE_SECONDS = 0.1
# ripgrep would see other lines or characters than we do in a file that has one of these bytes.
_UNUSUAL_BYTE = r"(?-u:[\r\x80-\xff])"
# Syntax that may mean something else to ripgrep, or in a whole file than in one line.
_AMBIGUOUS = re.compile(r"\\[<>AzZ]|\\b\{|\[[^\]]*(?:\[|&&|--|~~)|\{[\d,]*\s|\(\?[^:i]|[*+?}]\+")
_REPEAT = re.compile(r"(\)?)\{(\d{1,12})")


class Hit(NamedTuple):
    number: int
    text: str
    """The line, or the part of a long one that is around the match."""


class Search:
    def __init__(self, pattern: str, ignore_case: bool, deadline: Deadline) -> None:
        self._regex = _compile(pattern, ignore_case)
        self._ambiguous = bool(_AMBIGUOUS.search(pattern))
        self._ripgrep = [] if self._ambiguous else _ripgrep_command(pattern, ignore_case)
        self._deadline = deadline
        self.skipped: list[Path] = []
        """Files that were too large or could not be read."""
        self.too_slow: list[Path] = []
        """Files that were given up, because matching one line took over LINE_SECONDS."""

    def candidates(self, files: Iterable[Path]) -> Iterator[Path]:
        """Yield `files` in their order, without some or all of those that have no match."""
        remaining = iter(files)
        while batch := list(islice(remaining, _BATCH_FILES)):
            ruled_out = self._ruled_out(batch)
            for path in batch:
                if self._deadline.passed():
                    return
                if path not in ruled_out:
                    yield path

    def hits(self, path: Path) -> Iterator[Hit]:
        """Yield the matching lines of one file."""
        text = self._text(path)
        if not self._may_match(text):
            return
        shown: list[str] = []
        for number, line in enumerate(each_line(text), 1):
            if self._deadline.passed():
                return
            try:
                match = self._regex.search(line, timeout=LINE_SECONDS)
            except (TimeoutError, MemoryError):
                self.too_slow.append(path)
                return
            if match:
                # Alone, one line of a private key or part of a long line would pass for ordinary.
                shown = shown or redact(text).split("\n")
                yield Hit(number, _around(shown[number - 1], match.start()))

    def _may_match(self, text: str) -> bool:
        """Search the whole file once, which is many times faster than searching each line."""
        try:
            return self._ambiguous or bool(self._regex.search(text, timeout=_WHOLE_FILE_SECONDS))
        except (TimeoutError, MemoryError):
            return True

    def _text(self, path: Path) -> str:
        try:
            data = read_start(path, SNIFFED_BYTES)
            if looks_binary(data):
                return ""
            file = TextFile.decode(data if len(data) < SNIFFED_BYTES else read_bytes(path))
        except ActionError:
            self.skipped.append(path)
            return ""
        return file.text if file else ""

    def _ruled_out(self, batch: list[Path]) -> set[Path]:
        files = {os.fsencode(path): path for path in batch if self._ripgrep and _is_small(path)}
        if not files:
            return set()
        try:
            done = subprocess.run(
                [*self._ripgrep, *files],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=command_environment(),
                timeout=min(self._deadline.remaining(), _RIPGREP_SECONDS),
            )
        except (OSError, ValueError, subprocess.TimeoutExpired):
            self._ripgrep = []
            return set()
        # Any other status means syntax that ripgrep lacks, or a file that it could not read.
        if done.returncode not in (0, 1):
            return set()
        matching = set(done.stdout.split(b"\0"))
        return {path for name, path in files.items() if name not in matching}


def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    # The engine unrolls counted repeats while it compiles, where no timeout applies.
    repeats = [(group, int(times) or 1) for group, times in _REPEAT.findall(pattern)]
    largest = max((times for group, times in repeats if not group), default=1)
    if largest * prod(times for group, times in repeats if group) > MAX_REPEATS:
        raise ActionError(f"The pattern repeats over {MAX_REPEATS:,} times. Use + or * instead.")
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
    except (regex.error, ValueError, KeyError, RecursionError, OverflowError) as error:
        raise ActionError(
            f"The pattern is not a valid regular expression: {error}. "
            r"To match one of ( ) [ ] { } . * + ? | itself, put \ before it."
        ) from error


def _ripgrep_command(pattern: str, ignore_case: bool) -> list[str]:
    if (program := find_program("rg")) is None:
        return []
    return [
        program,
        *("--no-config", "--files-with-matches", "--null", "--text", "--encoding=none"),
        "--ignore-case" if ignore_case else "--case-sensitive",
        *("--regexp", _UNUSUAL_BYTE, "--regexp", f"(?:{pattern})"),
        "--",
    ]


def _is_small(path: Path) -> bool:
    try:
        return path.stat().st_size <= MAX_FILE_BYTES
    except OSError:
        return False


def _around(line: str, position: int) -> str:
    if len(line) <= MAX_LINE_CHARS:
        return line
    start = max(min(position - MAX_LINE_CHARS // 3, len(line) - MAX_LINE_CHARS), 0)
    end = start + MAX_LINE_CHARS
    part = ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
    return f"{part} [line cut from {len(line):,} characters]"
