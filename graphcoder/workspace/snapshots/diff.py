"""Shows changed files as a unified diff, in git's style."""

import bisect
import codecs
import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from graphcoder.text import count
from graphcoder.workspace.snapshots.compare import FileChange

MAX_DIFF_CHARS = 2_000_000
# difflib takes quadratic time or worse, so it only gets stretches of this many pairs of lines.
_MAX_PAIRS = 90_000

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NEEDS_QUOTES = re.compile('[\x00-\x1f\x7f-\x9f"\\\\\ud800-\udfff]')
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def render(files: Sequence[FileChange], read: Callable[[str], bytes]) -> str:
    parts: list[str] = []
    room = MAX_DIFF_CHARS
    for position, file in enumerate(files):
        if room <= 0:
            parts.append(f"[… the diff is cut: {count(len(files) - position, 'more file')} …]\n")
            break
        part = _header(file) + _body(file, read)
        if len(part) > MAX_DIFF_CHARS // 2:
            part = _header(file) + f"[… {len(part):,} characters of changes are not shown …]\n"
        parts.append(part)
        room -= len(part)
    return "".join(parts)


def _header(file: FileChange) -> str:
    header = f"diff --git {_quote('a', file.path)} {_quote('b', file.path)}\n"
    if file.before and file.after:
        if file.before.mode == file.after.mode:
            return header
        return f"{header}old mode {file.before.mode:o}\nnew mode {file.after.mode:o}\n"
    if file.before:
        return f"{header}deleted file mode {file.before.mode:o}\n"
    return f"{header}new file mode {file.after.mode:o}\n" if file.after else header


def _body(file: FileChange, read: Callable[[str], bytes]) -> str:
    old = read(file.before.blob) if file.before else b""
    new = read(file.after.blob) if file.after else b""
    if old == new:
        return ""
    old_name = _quote("a", file.path) if file.before else "/dev/null"
    new_name = _quote("b", file.path) if file.after else "/dev/null"
    old_text, new_text = _text(old), _text(new)
    if old_text is None or new_text is None:
        return f"Binary files {old_name} and {new_name} differ\n"
    if old_text == new_text:
        return f"Only the encoding of {new_name} changed\n"
    hunks = "".join(_hunks(_LINE.findall(old_text), _LINE.findall(new_text)))
    return f"--- {old_name}\n+++ {new_name}\n{hunks}"


def _text(data: bytes) -> str | None:
    encoding = next((name for boms, name in _WIDE_ENCODINGS if data.startswith(boms)), "utf-8")
    text = data.decode(encoding, errors="backslashreplace")
    return None if "\0" in text else text


def _quote(side: str, path: str) -> str:
    name = f"{side}/{path.removeprefix('/')}"
    escaped = _NEEDS_QUOTES.sub(_octal, name)
    return name if escaped == name else f'"{escaped}"'


def _octal(character: re.Match[str]) -> str:
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character[0]))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked("+", new[new_start:new_end])


def _span(start: int, end: int) -> str:
    length = end - start
    return str(end) if length == 1 else f"{start + 1 if length else start},{length}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")


class _Matcher(difflib.SequenceMatcher[str]):
    """Stays fast on long files, by splitting them at lines that occur once on each side."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        runs: list[list[int]] = []
        for i, j in _equal_lines(self._old, self._new, may_split=True):
            if runs and (i, j) == (runs[-1][0] + runs[-1][2], runs[-1][1] + runs[-1][2]):
                runs[-1][2] += 1
            else:
                runs.append([i, j, 1])
        runs.append([len(self._old), len(self._new), 0])
        return [difflib.Match(*run) for run in runs]


def _equal_lines(old: list[str], new: list[str], *, may_split: bool) -> list[tuple[int, int]]:
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = _equal_middle(old[head:old_end], new[head:new_end], may_split)
    return [
        *((at, at) for at in range(head)),
        *((head + i, head + j) for i, j in middle),
        *((old_end + at, new_end + at) for at in range(tail)),
    ]


def _equal_middle(old: list[str], new: list[str], may_split: bool) -> Iterator[tuple[int, int]]:
    if not old or not new:
        return
    if len(old) * len(new) <= _MAX_PAIRS:
        for i, j, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
            yield from zip(range(i, i + size), range(j, j + size), strict=True)
    elif may_split:
        i = j = 0
        for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
            between = _equal_lines(old[i:next_i], new[j:next_j], may_split=False)
            yield from ((i + x, j + y) for x, y in between)
            if next_i < len(old):
                yield next_i, next_j
            i, j = next_i + 1, next_j + 1


def _shared_start(old: list[str], new: list[str]) -> int:
    shorter = min(len(old), len(new))
    return next((at for at in range(shorter) if old[at] != new[at]), shorter)


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest sequence of lines that occur once on each side, in the same order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if old_counts[line] == new_counts[line] == 1}
    ends: list[int] = []
    links: dict[int, tuple[int, int | None]] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect.bisect(ends, j)
            links[j] = (i, ends[length - 1] if length else None)
            ends[length : length + 1] = [j]
    anchors = []
    j = ends[-1] if ends else None
    while j is not None:
        anchors.append((links[j][0], j))
        j = links[j][1]
    return anchors[::-1]
