"""Fills a copy with the workspace as it was before a turn, or says why that cannot be done."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.workspace.copies.copy import Budget, Copy, walk
from graphcoder.workspace.snapshots.compare import FileChange, Snapshot
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.objects import is_marker
from graphcoder.workspace.snapshots.store import open_store

_HARMLESS = {".git", ".hg", ".jj", ".svn", ".cache", ".vite", ".vite-temp", ".hypothesis"}
_HARMLESS |= {".coverage", "htmlcov", "coverage", ".nyc_output", ".eslintcache", ".turbo"}
_HARMLESS |= {".DS_Store", ".idea", ".import_linter_cache", ".langgraph_api"}
_PACKAGES = {"node_modules", "site-packages"}
_REPORT = re.compile(
    r"htmlcov|coverage|\.nyc_output|\.coverage\..*|coverage\.(xml|json|lcov)|lcov\.info|.*\.log"
    r"|(junit.*|TEST-.*|(test[-_]?)?(report|results)|nosetests)\.xml|test-(results|reports)"
)


@dataclass(frozen=True)
class Work:
    """What a turn did. Times are as `time.time` gives them."""

    files: Sequence[FileChange]
    folders: dict[str, bool]
    """True for one that it made, false for one that it removed."""
    began: float
    checked: float
    """When its latest checks began."""
    unstored: Sequence[str] = ()
    """Paths that its calls changed, and that no snapshot holds."""


def fill_as_before(
    copy: Copy, budget: Budget, snapshots: Snapshots, work: Work, hidden: Callable[[Path], bool]
) -> None:
    """Blocks. Raises ActionError if the copy would keep some of the turn's work."""
    root = copy.root
    inside = [file for file in work.files if not file.path.startswith("/")]
    if outside := [file.path for file in work.files if file.path.startswith("/") and file.before]:
        raise ActionError(f"{outside[0]} changed, and lies outside the workspace")
    for name in work.unstored:
        if not (_is_report(root / name) or _is_rewritten(root / name, budget, work.checked)):
            raise ActionError(f"{name} changed during the turn, and no snapshot holds it")
    _check_installed_packages(work.began)
    left_out = _made_by_checks(root, budget, snapshots, work)
    # A file that became a folder is replaced when it is put back.
    left_out |= {root / file.path for file in inside if file.after}
    copy.fill(budget, lambda path: path in left_out or hidden(path))
    for name, made in sorted(work.folders.items(), reverse=True):
        with contextlib.suppress(OSError, ActionError):
            if name.startswith("/"):
                continue
            if made:
                copy.place(name).rmdir()
            else:
                copy.place(name).mkdir(parents=True)
    for file in inside:
        budget.spend()
        copy.place(file.path)
        if file.before and not hidden(root / file.path):
            copy.put(file.path, file.before.mode, snapshots.read(file.before))


def _made_by_checks(root: Path, budget: Budget, snapshots: Snapshots, work: Work) -> set[Path]:
    """Ignored files that the checks built from the new code, and will build again from the old.

    Nothing can take back what the turn itself did to ignored files, so that raises ActionError.
    """
    recent = {
        path: status
        for path, status in walk(root, budget, lambda folder: not _is_harmless(folder))
        if status.st_ctime > work.began and not _is_harmless(path)
    }
    made = set()
    for path in _unrecorded(root, snapshots, list(recent)):
        status, name = recent[path], path.relative_to(root)
        is_package = not _PACKAGES.isdisjoint(name.parts)
        # Other folders change whenever a log or a cache appears in them.
        if stat.S_ISDIR(status.st_mode) and not is_package:
            continue
        if is_package or status.st_ctime < work.checked:
            raise ActionError(f"{name} changed during the turn, and no snapshot holds it")
        made.add(path)
    return made


def _is_report(path: Path) -> bool:
    return _REPORT.fullmatch(path.name) is not None


def _is_harmless(path: Path) -> bool:
    return path.name in _HARMLESS or _is_report(path)


def _is_rewritten(path: Path, budget: Budget, since: float) -> bool:
    """Whether the checks wrote the file anew, or every file in the folder."""
    if not path.exists():
        return False
    inside = walk(path, budget, lambda folder: True) if path.is_dir() else [(path, path.lstat())]
    times = [status.st_ctime for _, status in inside if not stat.S_ISDIR(status.st_mode)]
    return bool(times) and min(times) >= since


def _unrecorded(root: Path, snapshots: Snapshots, paths: list[Path]) -> list[Path]:
    token = snapshots.take()
    with open_store(root) as store:
        now = Snapshot.load(store.objects, token)
        names = {path: os.fsencode(path.relative_to(root)) for path in paths}
        return [path for path in paths if is_marker(now.find(store.objects, names[path]))]


def _check_installed_packages(since: float) -> None:
    for programs in os.get_exec_path():
        for folder in Path(programs).parent.glob("lib/python*/site-packages"):
            if folder.stat().st_ctime > since:
                raise ActionError(f"the packages in {folder} changed during the turn")
