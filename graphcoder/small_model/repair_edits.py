"""Corrects an Edit or a Write that cannot be right as it stands, where its meaning is clear.

That happens before the gate, so rules, hooks and the user see the call that will really run.
"""

import ast
import re
import textwrap
from pathlib import Path
from typing import Any

from langchain_core.messages import ToolCall

from graphcoder.encoding import Charset
from graphcoder.graph import history
from graphcoder.graph.profile import Trace
from graphcoder.small_model import functions, lint, record
from graphcoder.tools.matching import lines_with
from graphcoder.workspace.text import TextFile, plain

_MOST_CONTEXT = 12
# Not the modules that are also the usual name of a variable or a class, as `token` and `datetime`.
_MODULES = """argparse bisect collections csv functools hashlib heapq itertools json logging math os
    pathlib random re shutil statistics subprocess sys tempfile textwrap time unittest uuid"""
_MEMBERS = {
    "collections": "Counter OrderedDict defaultdict deque namedtuple",
    "dataclasses": "dataclass",
    "pathlib": "Path",
    "typing": "Any Callable Dict Iterable List Optional Set Tuple Union",
}
_IMPORTS = {module: f"import {module}\n" for module in _MODULES.split()} | {
    name: f"from {home} import {name}\n" for home in _MEMBERS for name in _MEMBERS[home].split()
}


def repair(trace: Trace, call: ToolCall) -> None:
    """Change the call in place. Reads its file."""
    given, name = call["args"], str(call["args"].get("file_path"))
    key = {"Write": "content", "Edit": "new_string"}.get(call["name"], "")
    if not isinstance(given.get(key), str):
        return
    text = record.seen_text(trace, name)
    if name.endswith(".py") and "\b" not in text:
        # It means a pattern's word boundary, and JSON reads a backspace.
        given[key] = given[key].replace("\b", r"\b")
    new, edit = plain(given[key]), None
    if text and key == "content":
        edit = functions.edit_for_write(name, text, new)
    elif text and isinstance(given.get("old_string"), str) and not given.get("replace_all"):
        edit = _edit_meant(trace, name, text, plain(given["old_string"]), new, given.get("line"))
    if edit:
        call["name"], call["args"] = "Edit", _arguments(name, edit)


def import_edits(trace: Trace) -> list[dict[str, Any]]:
    """Return the Edits that import what can only be from the standard library."""
    edits = []
    for name, before, _ in lint.changes(trace):
        text = record.seen_text(trace, name)
        names = lint.newly_undefined(name, before.text if before else "", text)
        imports = [line for word, line in _IMPORTS.items() if word in names]
        if imports and (start := _first_statement(text)) is not None:
            line = text[start:].partition("\n")[0]
            gap = "" if line.startswith(("import ", "from ")) else "\n\n"
            if edit := _widened(text, start, line, "".join([*imports, gap, line])):
                edits.append(_arguments(name, edit))
    return edits


def _arguments(name: str, edit: tuple[str, str]) -> dict[str, Any]:
    return {"file_path": name, "old_string": edit[0], "new_string": edit[1]}


def _edit_meant(
    trace: Trace, name: str, text: str, old: str, new: str, line: object
) -> tuple[str, str] | None:
    if old and text.count(old) > 1:
        chosen = [line] if line in lines_with(text, old) else _shown_lines(trace, name, text, old)
        if len(chosen) != 1 or not isinstance(chosen[0], int):
            return None
        return _widened(text, text.index(old, _offset(text, chosen[0])), old, new)
    if not old or old not in text:
        return functions.edit_for(name, text, new) or _indented(text, old, new)
    if not _breaks(name, text, old, new):
        return None
    # The new lines may be indented as if the old text began its line.
    indent = text[: text.index(old)].rpartition("\n")[2]
    shifted = textwrap.indent(new, indent).removeprefix(indent) if indent.isspace() else new
    is_mended = not _breaks(name, text, old, shifted)
    return functions.edit_for(name, text, new) or ((old, shifted) if is_mended else None)


def _shown_lines(trace: Trace, name: str, text: str, old: str) -> list[int]:
    """Return the line of each occurrence of `old` that a Read has shown since the last change."""
    shown: set[int] = set()
    for call, result in record.exchanges(trace):
        if call["args"].get("file_path") != name or result.status == "error":
            continue
        span = history.facts_of(result).get("sighting", {}).get("span")
        shown = shown.union(range(span[0], span[1] + 1)) if span else set()
    lines = (text.count("\n", 0, found.start()) + 1 for found in re.finditer(re.escape(old), text))
    return [line for line in lines if line in shown]


def _indented(text: str, old: str, new: str) -> tuple[str, str] | None:
    """Indent an Edit that quotes indented lines as if they stood at the margin."""
    for indent in sorted(set(re.findall(r"^[ \t]+(?=\S)", text, re.M))):
        real = textwrap.indent(old, indent)
        if f"\n{real}" in text and text.count(real) == 1:
            return real, textwrap.indent(new, indent)
    return None


def _widened(text: str, start: int, old: str, new: str) -> tuple[str, str] | None:
    """Return the Edit of `old` at `start`, with as many lines around it as make it unique."""
    before, after = text[:start].split("\n"), text[start + len(old) :].split("\n")
    for lines in range(1, _MOST_CONTEXT):
        head, tail = "\n".join(before[-lines:]), "\n".join(after[:lines])
        if text.count(head + old + tail) == 1:
            return head + old + tail, head + new + tail
    return None


def _first_statement(text: str) -> int | None:
    """Return the offset of the first statement that is no docstring or `__future__` import."""
    for node in tree.body if (tree := lint.parse(text)) else ():
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_text or getattr(node, "module", "") == "__future__"):
            return _offset(text, functions.first_line(node))
    return None


def _offset(text: str, line: int) -> int:
    return sum(len(each) + 1 for each in text.split("\n")[: line - 1])


def _breaks(name: str, text: str, old: str, new: str) -> bool:
    before, after = TextFile(text, Charset()), TextFile(text.replace(old, new), Charset())
    return bool(lint.refused_syntax(Path(name), before, after))
