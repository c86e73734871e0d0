"""Corrects an Edit or a Write that cannot be right as it stands, where its meaning is clear.

A small model often sends just a Python function, so its place in the file is found for it. All
this happens before the gate, so rules, hooks and the user see the call that will really run.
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
from graphcoder.small_model import lint, record
from graphcoder.tools.matching import lines_with
from graphcoder.workspace.text import TextFile, plain

Function = ast.FunctionDef | ast.AsyncFunctionDef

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
        edit = _edit_for_write(name, text, new)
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
        return edit_for(name, text, new) or _indented(text, old, new)
    if not _breaks(name, text, old, new):
        return None
    # The new lines may be indented as if the old text began its line.
    indent = text[: text.index(old)].rpartition("\n")[2]
    shifted = textwrap.indent(new, indent).removeprefix(indent) if indent.isspace() else new
    is_mended = not _breaks(name, text, old, shifted)
    return edit_for(name, text, new) or ((old, shifted) if is_mended else None)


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
            return _offset(text, _first_line(node))
    return None


def _offset(text: str, line: int) -> int:
    return sum(len(each) + 1 for each in text.split("\n")[: line - 1])


def _breaks(name: str, text: str, old: str, new: str) -> bool:
    before, after = TextFile(text, Charset()), TextFile(text.replace(old, new), Charset())
    return bool(lint.refused_syntax(Path(name), before, after))


def _edit_for_write(name: str, text: str, content: str) -> tuple[str, str] | None:
    """Return the Edit that a Write means, if its content cannot be the whole file."""
    new, edit = _functions(content)[1], edit_for(name, text, content)
    if not (new and name.endswith(".py") and (tree := lint.parse(text))):
        return None
    if _is_method(new[0]) and any(isinstance(node, ast.ClassDef) for node in tree.body):
        # Without a clear place, an Edit that fails is better than the loss of the classes.
        return edit or ("", content)
    if len(new) > 1 or not edit:
        return None
    needs_the_rest = lint.newly_undefined(name, text.replace(*edit), content)
    return edit if needs_the_rest or new[0].col_offset else None


def edit_for(name: str, text: str, fragment: str) -> tuple[str, str] | None:
    """Return the old and new text, if just one function is new or changed and has a clear place."""
    if not (name.endswith(".py") and (tree := lint.parse(text))):
        return None
    lines, functions = _functions(fragment)
    edits = [_place(text, tree, function, lines) for function in functions]
    changing = [edit for edit in edits if edit is None or edit[0] != edit[1]]
    return changing[0] if len(changing) == 1 else None


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _functions(fragment: str) -> tuple[list[str], list[Function]]:
    """Return a fragment's lines and functions. It has none if it holds any other code."""
    # A method may begin at the margin, and go on as if inside its class.
    if re.fullmatch(r"def \w+\(self.*(\n( {8}.*)?)+", fragment):
        fragment = f"    {fragment}"
    is_indented = fragment.lstrip("\n")[:1].isspace()
    source = f"if 1:\n{fragment}" if is_indented else fragment
    body = tree.body if (tree := lint.parse(source)) else []
    body = body[0].body + body[1:] if body and is_indented and isinstance(body[0], ast.If) else body
    functions = [node for node in body if isinstance(node, Function)]
    return source.split("\n"), functions if functions == body else []


def _place(text: str, tree: ast.Module, new: Function, source: list[str]) -> tuple[str, str] | None:
    """Replace the function's one namesake, or else add it after the last of its kind."""
    lines = text.split("\n")
    bodies = [node.body for node in tree.body if isinstance(node, ast.ClassDef)]
    bodies = bodies if _is_method(new) else [tree.body]
    kin = [node for body in bodies for node in body if isinstance(node, Function | ast.ClassDef)]
    namesakes = [node for node in kin if node.name == new.name]
    if len(namesakes) == 1:
        start = _first_line(namesakes[0]) if new.decorator_list else namesakes[0].lineno
        old = "\n".join(lines[start - 1 : namesakes[0].end_lineno])
        return (old, _moved(new, source, like=old)) if text.count(old) == 1 else None
    if namesakes or len(bodies) != 1 or not kin:
        return None
    end, gap = kin[-1].end_lineno or 0, "\n\n" if _is_method(new) else "\n\n\n"
    endings = ("\n".join(lines[start:end]) for start in reversed(range(end)))
    old = next((ending for ending in endings if text.count(ending) == 1), "")
    return (old, old + gap + _moved(new, source, like=lines[kin[-1].lineno - 1])) if old else None


def _moved(function: Function, source: list[str], like: str) -> str:
    """Return the function's text, indented like another line."""
    indent, numbered = like[: len(like) - len(like.lstrip())], dict(enumerate(source, 1))
    strings = (n for n in ast.walk(function) if isinstance(n, ast.Constant | ast.JoinedStr))
    spans = (range(node.lineno + 1, (node.end_lineno or 0) + 1) for node in strings)
    # A string that reaches the margin ignores the indentation around it.
    kept = {n for span in spans if any(numbered[n][:1].strip() for n in span) for n in span}
    own = source[function.lineno - 1][: function.col_offset]
    return "\n".join(
        indent + line.removeprefix(own) if line.strip() and number not in kept else line
        for number, line in numbered.items()
        if _first_line(function) <= number <= (function.end_lineno or 0)
    )


def _is_method(function: Function) -> bool:
    first = next((each.arg for each in function.args.posonlyargs + function.args.args), "")
    return first == "self" or "classmethod" in map(ast.unparse, function.decorator_list)
