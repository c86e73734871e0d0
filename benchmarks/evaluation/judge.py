"""Decides whether a task was done."""

import re
import sys
import tempfile
from pathlib import Path
from textwrap import dedent

from benchmarks.evaluation import folders
from benchmarks.evaluation.sandbox import Sandbox
from benchmarks.evaluation.task import Task

CHECK_SECONDS = 180
# An exit code would not do: the code under test may itself exit with 0.
_REACHED_THE_END = "the check reached its end"
_PRELUDE = """
import subprocess, sys
from pathlib import Path

def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
"""


def fault(task: Task, before: dict[str, bytes], after: dict[str, bytes], answer: str) -> str | None:
    """Why the task is not done, or None if it is."""
    changed = folders.changed(before, after)
    if task.answer:
        if changed:
            return f"a question changed files: {', '.join(changed)}"
        return None if re.search(task.answer, answer, re.IGNORECASE) else "wrong or no answer"
    tests = {path: before[path] for path in before if _is_under(path, task.tests)}
    allowed = {*tests, *task.may_change, *(edit.path for edit in task.solution)}
    if damaged := [path for path in changed if path in before and path not in allowed]:
        return f"unrelated files changed: {', '.join(damaged)}"
    sources = {path: after[path] for path in after if not _is_under(path, task.tests)}
    return _run_check(task, sources | tests)


def flaw(task: Task) -> str | None:
    """What is wrong with the task itself: its check must fail at first, and pass once solved."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        folders.create(task, folder)
        before = folders.contents(folder)
        if task.bug and before[task.bug.path].count(task.bug.new.encode()) != 1:
            return "the bug is not in exactly one place"
        # An answer that only repeats the question must not pass.
        if fault(task, before, before, task.text) is None:
            return "the check passes before anything is done"
        for edit in task.solution:
            folders.apply(edit, folder)
        found = fault(task, before, folders.contents(folder), task.solution_answer)
        return found and f"the reference solution fails: {found}"


def _is_under(path: str, parents: tuple[str, ...]) -> bool:
    return any(Path(path).is_relative_to(parent) for parent in parents)


def _run_check(task: Task, files: dict[str, bytes]) -> str | None:
    program = [_PRELUDE, dedent(task.check)]
    if task.tests:
        program.append(f"tests = python('-m', 'pytest', '-qx', '--color=no', *{task.tests!r})")
        program.append("assert tests.returncode == 0, tests.stdout + tests.stderr")
    program.append(f"print({_REACHED_THE_END!r})")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        copy = scratch / "project"
        copy.mkdir()
        for path, content in files.items():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(content)
        with (scratch / "log").open("w") as log:
            ending = Sandbox(scratch).run(
                [sys.executable, "-c", "\n".join(program)],
                cwd=copy,
                variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONOPTIMIZE": ""},
                timeout=CHECK_SECONDS,
                stdout=log,
                stderr=log,
            )
        output = (scratch / "log").read_text(errors="replace").strip()
    if output.endswith(_REACHED_THE_END):
        return None
    return "the check timed out" if ending.timed_out else f"the check failed: {output[-400:]}"
