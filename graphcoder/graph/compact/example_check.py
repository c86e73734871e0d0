"""Makes a check of the task's example. Often no test shows the bug, and a small model needs one."""

import ast
import builtins
import re
import shlex
import sys
from pathlib import Path

from graphcoder.graph.compact import trace
from graphcoder.graph.compact.examples import Example, example_in, literal
from graphcoder.graph.compact.imports import parsed
from graphcoder.graph.control import control
from graphcoder.graph.starting.setup import settings_of, workspace_of
from graphcoder.graph.state import State
from graphcoder.workspace.checks.detecting import usual_python
from graphcoder.workspace.checks.failures import Baseline, Failure

_GOT = "AssertionError: got "
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


def command_for(state: State) -> str:
    """Nothing unless the task has an example, and the home of each name is known. Blocks."""
    settings = settings_of(state)
    if settings.checks or not settings.review or control().attempt:
        return ""
    example = example_in(trace.task_of(state)) if trace.intent(state) == "change" else None
    root = workspace_of(state).root
    if not (example and (python := usual_python(root))):
        return ""
    statements = [*example.setup, *_comparison(example)]
    imports = [_import(state, name) for name in _free_names("; ".join(statements))]
    if not all(imports):
        return ""
    program = "; ".join([*dict.fromkeys(imports), *statements])
    quoted = shlex.quote(program) if _SPECIAL_IN_DOUBLE_QUOTES.search(program) else f'"{program}"'
    return f"{'PYTHONPATH=src ' if (root / 'src').is_dir() else ''}{python} -Bc {quoted}"


def is_sound(state: State, before: Baseline, now: Failure) -> bool:
    """False if the example may be misread, or cannot run here: then no fix would pass it."""
    if isinstance(before, str):
        return False
    task, earlier = trace.task_of(state), before.get("last_line", "")
    if not earlier.startswith(_GOT):
        raised = earlier.partition(":")[0].rpartition(".")[2]
        return bool(raised) and (raised in task or now.get("last_line", "").startswith(_GOT))
    got, example = literal(earlier.removeprefix(_GOT)), example_in(task)
    if example and not isinstance(got, str) and _kind(got) is _kind(example.expected):
        return True
    return _bare(str(got)) in _bare(task)


def _comparison(example: Example) -> list[str]:
    """People write what they saw printed, whatever its type."""
    expression, expected = example.expression, example.expected
    if isinstance(expected, list | str) and not expression.startswith(("list(", "sorted(", "str(")):
        expression = f"{type(expected).__name__}({expression})"
    elif isinstance(expected, float) and "e" not in repr(expected):
        expression = f"round({expression}, {len(repr(expected).partition('.')[2])})"
    return [f"got = {expression}", f"assert got == {expected!r}, 'got ' + repr(got)"]


def _free_names(program: str) -> list[str]:
    """With their attributes, as in `os.path.join`."""
    nodes = list(ast.walk(ast.parse(program)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    free = dict.fromkeys(name.id for name in names if name.id not in {*bound, *dir(builtins)})
    return [max(re.findall(rf"\b{name}\b[\w.]*", program), key=len) for name in free]


def _import(state: State, dotted: str) -> str:
    root, parts = workspace_of(state).root, dotted.split(".")
    if home := _home(state, name := parts[0]):
        return f"from {home} import {name}"
    for length in range(len(parts) - 1, 0, -1):
        if _is_module(root, parts[:length]):
            return f"import {'.'.join(parts[:length])}"
    return f"import {name}" if name in sys.stdlib_module_names else ""


def _is_module(root: Path, parts: list[str]) -> bool:
    paths = [base.joinpath(*parts) for base in (root, root / "src")]
    return any(p.with_suffix(".py").is_file() or (p / "__init__.py").is_file() for p in paths)


def _home(state: State, name: str) -> str:
    """A module that the model has seen, and that defines the name or else imports it."""
    homes = []
    for path in trace.seen_files(state):
        module = path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__")
        is_importable = path.endswith(".py") and all(map(str.isidentifier, module.split("/")))
        tree = parsed(trace.seen_text(state, path)) if is_importable else None
        for statement in tree.body if tree else ():
            is_import = isinstance(statement, ast.ImportFrom)
            if name in _bound_by(statement):
                homes.append((is_import, module.replace("/", ".")))
    return min(homes, key=lambda home: home[0])[1] if homes else ""


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _kind(value: object) -> type:
    return float if type(value) is int else type(value)


def _bare(text: str) -> str:
    return re.sub(r"[\s'\"]", "", text)
