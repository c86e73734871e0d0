"""Shows changed files as a unified diff, in git's style."""

import codecs
import os
import re
from collections.abc import Callable, Sequence

from graphcoder.text import count
from graphcoder.workspace.contents.diffs import unified
from graphcoder.workspace.snapshots.compare import FileChange

MAX_DIFF_CHARS = 2_000_000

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
    _, _, hunks = unified("", _LINE.findall(old_text), _LINE.findall(new_text)).split("\n", 2)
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
