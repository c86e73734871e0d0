"""Finds the check of a project that names none: the one that the user chose, or a detected one."""

import asyncio
import json
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from graphcoder.config.consents import choose_check, chosen_check
from graphcoder.config.settings import Settings
from graphcoder.errors import ActionError
from graphcoder.workspace.commands.shell import search_path_in
from graphcoder.workspace.files import read_text
from graphcoder.workspace.paths import Workspace

_PYTHON_TESTS = ("test_*.py", "*_test.py", "test*/**/test*.py", "test*/**/*_test.py")
_NESTED_PYTHON_TESTS = ("*/tests/test_*.py", "src/*/tests/test_*.py")
_VENVS = (".venv", "venv")
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run"}
_BY_MARKER = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "pom.xml": "mvn -q test",
    "mix.exs": "mix test",
    ".rspec": "bundle exec rspec",
}
# These come after the project's own options, so they overrule an `-x`, `-q` or `-rs` there.
_TO_THE_END = {
    "pytest -q": "--verbosity=-1 -rfE --maxfail=0 --continue-on-collection-errors",
    "cargo test": "--no-fail-fast",
}


async def usual_check(
    workspace: Workspace, ask: Callable[[str], Awaitable[str]] | None = None
) -> tuple[str, bool]:
    """Return the command, or "" for none, and whether the user chose it.

    `ask` is given the detected command, once for a project, and returns the user's choice.
    """
    project = workspace.origin or workspace.root
    if (chosen := await asyncio.to_thread(chosen_check, project)) is not None:
        return chosen, True
    detected = await asyncio.to_thread(usual_test_command, workspace.root) or ""
    if ask is None:
        return detected, False
    chosen = await ask(detected)
    await asyncio.to_thread(choose_check, project, chosen)
    return chosen, True


def usual_test_command(root: Path, search_path: str | None = None) -> str | None:
    """Return the first test command that suits the project and whose program is installed."""
    search_path = search_path or search_path_in(root)
    for command in chain(_python(root, search_path), _node(root), _others(root)):
        program = command.split()[0]
        if shutil.which(root / program if "/" in program else program, path=search_path):
            return command
    return None


def command_to_run(command: str, settings: Settings) -> str:
    """Make a usual check run every test and name each one that fails. A named one stays as is."""
    if settings.checks:
        return command
    for ending, options in _TO_THE_END.items():
        if re.fullmatch(rf"(\S+ (-m|run) )?{ending}", command):
            return f"{command} {options}"
    return command


def _python(root: Path, search_path: str | None) -> Iterator[str]:
    patterns = (*_PYTHON_TESTS, *_NESTED_PYTHON_TESTS)
    tests = list(islice(chain.from_iterable(map(root.glob, patterns)), 5))
    if not tests:
        return
    for venv in _VENVS:
        if (root / venv / "bin" / "pytest").exists():
            yield f"{venv}/bin/python -m pytest -q"
    for tool in ("uv", "poetry"):
        if '"pytest"' in _text(root / f"{tool}.lock"):
            yield f"{tool} run pytest -q"
    if pytest := shutil.which("pytest", path=search_path):
        # Through `python -m`, the project's own folder can be imported.
        for name in ("python", "python3"):
            python = shutil.which(name, path=search_path)
            if python and Path(python).parent == Path(pytest).parent:
                yield f"{name} -m pytest -q"
        yield "pytest -q"
    if all("unittest" in _text(test) for test in tests):
        is_plain_folder = (root / "tests").is_dir() and not (root / "tests/__init__.py").exists()
        yield "python3 -m unittest discover" + (" -s tests" if is_plain_folder else "")


def _node(root: Path) -> Iterator[str]:
    try:
        script = str(json.loads(_text(root / "package.json"))["scripts"]["test"])
    except (ValueError, KeyError, TypeError):
        return
    if "no test specified" not in script:
        runners = [runner for lock, runner in _NODE_LOCKS.items() if (root / lock).exists()]
        yield from (f"{runner} test" for runner in (*runners, "npm"))


def _others(root: Path) -> Iterator[str]:
    yield from (command for marker, command in _BY_MARKER.items() if (root / marker).is_file())
    if re.search(r"^test\s*:(?!=)", _text(root / "Makefile"), re.MULTILINE):
        yield "make test"


def _text(path: Path) -> str:
    try:
        return read_text(path, 2_000_000)
    except ActionError:
        return ""
