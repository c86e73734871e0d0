"""Makes a check of the task's example. Often no test shows the bug, and a small model needs one."""

import ast
import builtins
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphcoder.config.saving import chosen_check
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

Conversion = Callable[[Any], object]


def command_for(state: State) -> str:
    """Nothing unless the task has an example, and the home of each name is known. Blocks."""
    settings, root = settings_of(state), workspace_of(state).root
    if settings.checks or not settings.review or control().attempt:
        return ""
    example = example_in(trace.task_of(state)) if trace.intent(state) == "change" else None
    if not (example and chosen_check(root) != "" and (python := usual_python(root))):
        return ""
    imports = []
    for name in _free_names("; ".join([*example.setup, example.expression])):
        if statement := _import(state, name):
            imports.append(statement)
        elif not hasattr(builtins, name.partition(".")[0]):
            return ""
    if all(line.removeprefix("import ") in sys.stdlib_module_names for line in imports):
        return ""
    assertion = f"assert got == {example.expected!r}, 'got ' + repr(got)"
    got = f"got = {_conversion(example)[0].format(example.expression)}"
    program = "; ".join([*dict.fromkeys(imports), *example.setup, got, assertion])
    quoted = shlex.quote(program) if _SPECIAL_IN_DOUBLE_QUOTES.search(program) else f'"{program}"'
    return f"{'PYTHONPATH=src ' if (root / 'src').is_dir() else ''}{python} -Bc {quoted}"


def is_sound(state: State, before: Baseline, now: Failure) -> bool:
    """False if the example may be misread, or cannot run here: then no fix would pass it."""
    task = trace.task_of(state)
    if isinstance(before, str) or not (example := example_in(task)):
        return False
    if not (earlier := before.get("last_line", "")).startswith(_GOT):
        raised = earlier.partition(":")[0].rpartition(".")[2]
        return bool(raised) and (raised in task or now.get("last_line", "").startswith(_GOT))
    got = literal(earlier.removeprefix(_GOT))
    if example.observed:
        return got in _converted(example.observed, _conversion(example)[1])
    is_alike = not isinstance(got, str) and _kind(got) is _kind(example.expected)
    return is_alike or got in (None, "None") or _bare(str(got)) in _bare(task)


def is_contradicted(state: State, output: str) -> bool:
    """A failing test makes the example's own call, so it may assert the bug."""
    example = example_in(trace.task_of(state))
    call = re.sub(r"^(\w+\.)+", "", example.expression) if example else ""
    return bool(call) and _bare(call) in _bare(output)


def _conversion(example: Example) -> tuple[str, Conversion]:
    """People write what they saw printed, whatever its type. Unless that would hide the bug."""
    expected, same = example.expected, ("{}", lambda value: value)
    if isinstance(expected, list | str):
        loose: tuple[str, Conversion] = (f"{type(expected).__name__}({{}})", type(expected))
    elif isinstance(expected, float) and "e" not in repr(expected):
        digits = len(repr(expected).partition(".")[2])
        loose = (f"round({{}}, {digits})", lambda value: round(value, digits))
    else:
        return same
    return same if expected in _converted(example.observed, loose[1]) else loose


def _converted(values: Iterable[object], convert: Conversion) -> list[object]:
    results = []
    for value in values:
        with suppress(TypeError):
            results.append(convert(value))
    return results


def _free_names(program: str) -> list[str]:
    """With their attributes, as in `os.path.join`."""
    nodes = list(ast.walk(ast.parse(program)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    free = dict.fromkeys(name.id for name in names if name.id not in bound)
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
