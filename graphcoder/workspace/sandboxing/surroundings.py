"""What a sandbox has to know of the host: where its tools are, and where its servers listen."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from graphcoder.locations import SOURCE_DIR
from graphcoder.workspace.snapshots.coverage import repository_at


def needed_paths(root: Path) -> set[Path]:
    """What commands in `root` must be able to read, even if it lies in /tmp or /run."""
    needed = {SOURCE_DIR, Path(sys.prefix), Path(sys.base_prefix), Path.home()}
    needed |= {Path("/etc/resolv.conf"), *_listed("PYTHONPATH"), *_listed("VIRTUAL_ENV")}
    for folder in _listed("PATH"):
        needed |= {folder, folder.parent} if folder.name == "bin" else {folder}
    for folder in (*_listed("PATH"), root / ".venv/bin", root / "venv/bin"):
        needed |= set(_python_homes(folder))
    needed |= set(_repository(root))
    needed |= {Path(os.path.realpath(path)) for path in needed}
    return {path for path in needed if os.access(path, os.F_OK)}


def listening_sockets() -> set[Path]:
    """A read-only mount does not stop a connection to a Unix socket, so each is covered."""
    found = set()
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        name = line.split(maxsplit=7)[-1]
        if name.startswith(b"/"):
            found.add(os.fsdecode(name))
    sockets = set()
    for path in found:
        with contextlib.suppress(OSError):
            if Path(path).is_socket():
                sockets.add(Path(os.path.realpath(path)))
    return sockets


def _listed(variable: str) -> list[Path]:
    entries = os.environ.get(variable, "").split(os.pathsep)
    return [Path(os.path.normpath(entry)) for entry in entries if entry.startswith("/")]


def _python_homes(folder: Path) -> Iterator[Path]:
    """The installations that `folder`'s Python belongs to and links to."""
    if not os.access(folder / "python3", os.X_OK) or not (folder / "python3").is_file():
        return
    for programs in (folder.resolve(), (folder / "python3").resolve().parent):
        if programs.name == "bin":
            yield programs.parent


def _repository(root: Path) -> Iterator[Path]:
    """The repository around the workspace, or the one of which it is a linked worktree."""
    for folder in (root, *root.parents):
        if os.path.lexists(folder / ".git"):
            index = os.fsdecode(repository_at(os.fsencode(folder) + b"/").index_file)
            git_dir = Path(os.path.normpath(index)).parent
            shared = git_dir.parent.parent if git_dir.parent.name == "worktrees" else git_dir
            yield folder
            if os.access(shared / "HEAD", os.R_OK):
                yield shared
            return
