"""Finds an edit's old text exactly, or says how to put the edit right.

Near matches are only ever quoted back to the model, never applied.
"""

import difflib
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from graphcoder.errors import ActionError
from graphcoder.tools.read import numbered, unnumbered
from graphcoder.workspace.text import Span, each_line

_NAMED_MATCHES = 10
_QUOTED_LINES = 12
_QUOTED_WIDTH = 200
_HEADING_WIDTH = 80
_COMPARED_LINES = 20_000


class AmbiguousError(ActionError):
    """The old text occurs more than once."""

    def __init__(self, text: str, old: str, found: int) -> None:
        lines = lines_with(text, old)
        places = ", ".join(map(str, lines)) + (", …" if found > _NAMED_MATCHES else "")
        super().__init__(
            f"old_string occurs {max(text.count(old), found):,} times, at "
            f"{'lines' if len(lines) > 1 else 'line'} {places}. "
            "Add neighbouring text to single one out, or set replace_all."
        )
        self._text, self._old = text, old

    def as_choice(self) -> str:
        """List the matches for a small model, which can pick a place but not quote its context."""
        lines = self._text.split("\n")
        places = (f"line {n}{_heading(lines, n - 1)}" for n in lines_with(self._text, self._old))
        return "\n".join(
            ["old_string occurs several times:", *places, "Which `line` does the task mean?"]
        )


def lines_with(text: str, old: str) -> list[int]:
    starts = islice(_starts(text, old, 1), _NAMED_MATCHES)
    return list(dict.fromkeys(text.count("\n", 0, start) + 1 for start in starts))


def _heading(lines: list[str], index: int) -> str:
    """Return the line itself, and the nearest one above that opens its block or section."""
    depth = len(lines[index]) - len(lines[index].lstrip())
    above = (line for line in reversed(lines[:index]) if line.strip())
    opens = (line for line in above if line[:depth].strip() or line.startswith(("[", "#")))
    heading = next(opens, "").strip()[:_HEADING_WIDTH]
    return f"{f', in {heading}' if heading else ''}: {lines[index].strip()[:_HEADING_WIDTH]}"


def find_spans(text: str, old: str, new: str, replace_all: bool) -> list[Span]:
    if old == new:
        raise ActionError("old_string and new_string are the same. Put the change in new_string.")
    if not old:
        if text:
            raise ActionError("old_string is empty. Quote the text to replace, or use Write.")
        return [Span(0, 0, new)]
    if old not in text:
        raise ActionError(_no_match(text, old, new))
    if replace_all:
        return [Span(start, start + len(old), new) for start in _starts(text, old, len(old))]
    starts = list(islice(_starts(text, old, 1), _NAMED_MATCHES + 1))
    if len(starts) > 1:
        raise AmbiguousError(text, old, len(starts))
    return [Span(starts[0], starts[0] + len(old), new)]


def _starts(text: str, old: str, step: int) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + step)


def _no_match(text: str, old: str, new: str) -> str:
    message = "old_string is not in the file."
    bare = unnumbered(old)
    if bare.strip() and bare in text:
        return f"{message} Leave out the number and tab that Read puts before each line."
    if old.strip() and " ".join(old.split()) in " ".join(text.split()):
        message += " It differs only in whitespace."
    elif "\\n" in old and old.replace("\\n", "\n") in text:
        message += " It has a backslash and an n where the file has a line break."
    elif len(new.strip()) >= 10 and new in text:
        message += " new_string is, so the edit may already be made."
    lines, wanted = list(each_line(text)), list(each_line(bare))
    start = _nearest(lines, wanted)
    if start is None:
        return f"{message} Read the file, and copy the text exactly."
    rows = (numbered(n + 1, lines[n], _QUOTED_WIDTH) for n in _quoted(lines, wanted, start))
    return f"{message} Copy it exactly, without line numbers. Nearest lines:\n" + "\n".join(rows)


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """Return the index at which `wanted` fits best. Each of its lines votes for a start."""
    offsets = {_key(line): offset for offset, line in enumerate(wanted) if line.strip()}
    keys = [_key(line) for line in lines]
    if offsets and offsets.keys().isdisjoint(keys):
        longest = max(offsets, key=len)
        similar = [key for key in keys if longest in key][:1]
        compared = list(dict.fromkeys(keys[:_COMPARED_LINES]))
        similar = similar or difflib.get_close_matches(longest, compared, n=1, cutoff=0.5)
        offsets = dict.fromkeys(similar, offsets[longest])
    votes: Counter[int] = Counter()
    for index, key in enumerate(keys):
        if key in offsets:
            votes[max(index - offsets[key], 0)] += len(key)
    return votes.most_common(1)[0][0] if votes else None


def _quoted(lines: list[str], wanted: list[str], start: int) -> range:
    """Return the lines to show: of a long stretch, those from just before the first difference."""
    end = min(start + len(wanted), len(lines))
    differing = (n for n in range(start, end) if lines[n] != wanted[n - start])
    first = max(start, min(next(differing, start) - 2, end - _QUOTED_LINES))
    return range(first, min(end, first + _QUOTED_LINES))


def _key(line: str) -> str:
    return " ".join(line[:_QUOTED_WIDTH].split())
