"""Finds the syntax errors and undefined names that a change has introduced."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from graphcoder.graph.plans import has_more
from graphcoder.graph.profile import Objection, Trace
from graphcoder.small_model import record
from graphcoder.tools.syntax import introduced_error
from graphcoder.workspace.text import TextFile

_SOURCE_NAME = "<new code>"
_SUFFIXES = (".py", ".json", ".toml")
_MOST_FILES = 50
_MOST_NAMED = 5
_SETS_BY_NAME = re.compile(r"setattr|__getattr|__dict__|\bvars\(")


def refused_syntax(path: Path, before: TextFile | None, after: TextFile) -> str:
    """Return the new syntax error, unless it may be half of a removal or a rename."""
    error = introduced_error(path, before, after)
    if not error or "no binding for nonlocal" in error:
        return ""
    old, new = before.text if before else "", after.text
    same = sum(takewhile(bool, map(str.__eq__, old, new)))
    return "" if len(new) < len(old) and old.endswith(new[same:]) else error


def objection(trace: Trace) -> Objection | None:
    """Object to an answer that leaves the changed files broken. Reads the snapshots."""
    for name, before, after in changes(trace):
        # A command may write what is meant to be invalid, or what a newer Python reads.
        if record.seen_text(trace, name) and (error := introduced_error(Path(name), before, after)):
            return _broken(f"{name} has a syntax error, {error}", "Mend it.")
        old = before.text if before else ""
        if names := sorted(newly_undefined(name, old, after.text))[:_MOST_NAMED]:
            remedy = "Define or import each name, or use one that exists."
            return _broken(f"{name} uses {', '.join(names)}, which nothing defines", remedy)
        if name.endswith(".py") and (unset := _unset(after.text) - _unset(old)):
            doubt = _broken(f"{name} uses self.{min(unset)}, which it never sets", "Check that.")
            # Another file may set it, so the model need not agree.
            if doubt.kind not in trace.turn.get("corrected", []):
                return doubt
    return None


def _broken(problem: str, remedy: str) -> Objection:
    return Objection(kind=problem, cause=f"{problem}.", correction=f"{problem}. {remedy}")


def changes(trace: Trace) -> Iterator[tuple[str, TextFile | None, TextFile]]:
    """Yield each changed source file's name, with its content before and after the turn."""
    if has_more(trace.turn):
        return  # A later subtask may complete the change.
    files = trace.changes.files()
    moved = {file.before.blob for file in files if file.before and not file.after}
    for file in [each for each in files if each.path.endswith(_SUFFIXES)][:_MOST_FILES]:
        if file.after and file.after.blob not in moved and record.may_read(trace, file.path):
            ends = (file.before, file.after)
            before, after = (
                end and TextFile.decode(trace.changes.snapshots.read(end)) for end in ends
            )
            if after:
                yield file.path, before, after


def newly_undefined(name: str, before: str, after: str) -> set[str]:
    if not name.endswith(".py") or parse(before) is None:
        return set()
    return _undefined(name, after) - _undefined(name, before)


def _undefined(name: str, text: str) -> set[str]:
    from pyflakes.checker import Checker
    from pyflakes.messages import UndefinedName

    try:
        messages = Checker(tree, name).messages if (tree := parse(text)) else []
    except RecursionError:
        return set()
    lines = text.split("\n")
    found = (each for each in messages if isinstance(each, UndefinedName))
    return {str(each.message_args[0]) for each in found if "# noqa" not in lines[each.lineno - 1]}


def _unset(text: str) -> set[str]:
    """Return the attributes that a plain class reads from `self` and nothing in the file sets."""
    if _SETS_BY_NAME.search(text) or not (tree := parse(text)):
        return set()
    known, used = set(dir(object)), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                known.add(name)
            case ast.Attribute(attr=name, ctx=ast.Store()) | ast.Name(name, ast.Store()):
                known.add(name)
    for node in tree.body:
        # A mixin uses what other classes set, and seldom has an `__init__`.
        is_plain = isinstance(node, ast.ClassDef) and not (node.bases or node.decorator_list)
        if is_plain and "def __init__(" in ast.unparse(node):
            attributes = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
            used |= {each.attr for each in attributes if getattr(each.value, "id", "") == "self"}
    return used - known


def parse(text: str) -> ast.Module | None:
    # The parser would print its warnings. `catch_warnings` is not safe in a thread.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        return ast.parse(text, _SOURCE_NAME) if len(text) <= record.LARGEST_FILE else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
