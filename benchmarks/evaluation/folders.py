"""Makes a task's starting folder, and tells what changed in it."""

import os
import subprocess
from pathlib import Path
from textwrap import dedent

from benchmarks.evaluation.packages import unpack
from benchmarks.evaluation.task import Edit, Task

LITTER = (".git", "__pycache__", ".pytest_cache", ".ruff_cache", ".mypy_cache")


def create(task: Task, folder: Path) -> None:
    folder.mkdir()
    if task.package:
        unpack(task.package, folder)
    for path, text in task.files.items():
        apply(Edit(path, "", text), folder)
    if task.bug:
        apply(task.bug, folder)
    _git(folder, "init", "--initial-branch=main")
    _git(folder, "config", "user.name", "Developer")
    _git(folder, "config", "user.email", "developer@example.com")
    _git(folder, "add", "--all", "--force")
    _git(folder, "commit", "--allow-empty", "--message=Start")


def apply(edit: Edit, folder: Path) -> None:
    path = folder / edit.path
    if edit.old:
        text = path.read_text(encoding="utf-8")
        if edit.old not in text:
            raise ValueError(f"{edit.path} does not hold {edit.old!r}")
        text = text.replace(edit.old, edit.new)
    else:
        text = dedent(edit.new).lstrip("\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def contents(folder: Path) -> dict[str, bytes]:
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in LITTER]
        for path in (Path(parent, name) for name in names):
            if path.is_file():
                found[path.relative_to(folder).as_posix()] = path.read_bytes()
    return found


def changed(before: dict[str, bytes], after: dict[str, bytes]) -> list[str]:
    return sorted(path for path in before | after if before.get(path) != after.get(path))


def _git(folder: Path, *arguments: str) -> None:
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    subprocess.run(
        ["git", *arguments], cwd=folder, env=environment, check=True, capture_output=True
    )
