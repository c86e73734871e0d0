"""Finds the names that new Python code uses and nothing defines. A small model forgets imports."""

import ast
import re
import warnings
from collections.abc import Iterator

_SOURCE_NAME = "<new code>"
_LONGEST_PARSED = 300_000
_SETS_BY_NAME = re.compile(r"setattr|__getattr|__dict__|\bvars\(")
_HOMES = {
    "collections": ("Counter", "OrderedDict", "defaultdict", "deque", "namedtuple"),
    "dataclasses": ("dataclass",),
    "pathlib": ("Path",),
    "typing": ("Any", "Callable", "Dict", "Iterable", "List", "Optional", "Set", "Tuple", "Union"),
}
_MODULES = frozenset(
    {"argparse", "bisect", "collections", "csv", "functools", "hashlib", "heapq", "itertools"}
    | {"json", "logging", "math", "os", "pathlib", "random", "re", "shutil", "statistics"}
    | {"subprocess", "sys", "tempfile", "textwrap", "time", "unittest", "uuid"}
)
"""Not those that are also the usual name of a variable or a class, as `token` and `datetime`."""


def newly_undefined(name: str, before: str, after: str) -> list[str]:
    if not name.endswith(".py") or len(after) > _LONGEST_PARSED:
        return []
    undefined = _undefined(name, after)
    return sorted(undefined - _undefined(name, before)) if undefined else []


def missing_imports(name: str, before: str, after: str) -> str:
    """The statements for those that can only be from the standard library."""
    statements = (_statement(word, after) for word in newly_undefined(name, before, after))
    return "".join(sorted(filter(None, statements), key=lambda line: line.startswith("from")))


def place_for_imports(text: str) -> int:
    """The offset of the first statement, apart from a docstring and `__future__` imports."""
    tree = parsed(text)
    for statement in tree.body if tree else ():
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not (is_text or getattr(statement, "module", "") == "__future__"):
            first = min(n.lineno for n in [statement, *getattr(statement, "decorator_list", ())])
            return sum(len(line) + 1 for line in text.split("\n")[: first - 1])
    return len(text)


def with_imports(statements: str, code: str) -> str:
    has_imports = code.startswith(("import ", "from "))
    return f"{statements}{code}" if has_imports else f"{statements}\n\n{code}"


def _statement(word: str, text: str) -> str:
    if word in _MODULES:
        return f"import {word}\n" if re.search(rf"(?<![\w.]){word}\.\w", text) else ""
    return next((f"from {home} import {word}\n" for home in _HOMES if word in _HOMES[home]), "")


def _undefined(name: str, text: str) -> set[str]:
    from pyflakes.checker import Checker
    from pyflakes.messages import UndefinedName

    if (tree := parsed(text)) is None:
        return set()
    try:
        messages = Checker(tree, name).messages
    except RecursionError:
        return set()
    names = {str(each.message_args[0]) for each in messages if isinstance(each, UndefinedName)}
    return names if _SETS_BY_NAME.search(text) else names.union(_unset_attributes(tree))


def _unset_attributes(tree: ast.Module) -> Iterator[str]:
    stored = {node.attr for node in _attributes(tree) if isinstance(node.ctx, ast.Store)}
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    known = stored.union(*map(_members, classes))
    for each in classes:
        is_plain = not (each.bases or each.keywords or each.decorator_list)
        # A mixin uses what other classes set, and seldom has an `__init__`.
        if is_plain and "__init__" in _members(each):
            used = {n.attr for n in _attributes(each) if getattr(n.value, "id", "") == "self"}
            yield from (f"self.{name}" for name in used - known if name[-2:] != "__")


def _attributes(tree: ast.AST) -> list[ast.Attribute]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def _members(tree: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        else:
            yield from [node.id] if isinstance(node, ast.Name) else _members(node)


def parsed(text: str) -> ast.Module | None:
    # The parser would print its warnings. `catch_warnings` is not safe in a thread.
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)
    try:
        return ast.parse(text, _SOURCE_NAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
