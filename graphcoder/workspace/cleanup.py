"""Removes temporary folders and placeholders.

Run as a script, this file outlives graphcoder to remove what it had no time to. It then starts
without site-packages, so it imports only the standard library.
"""

import contextlib
import fcntl
import json
import os
import shutil
import stat
import sys
import time
from pathlib import Path

PLACEHOLDER_MODE = 0o1700
"""The sticky bit tells a placeholder from a folder of the user's."""
# Commands are being ended at the same time, and a placeholder has to outlast them.
_COMMANDS_END_SECONDS = 2.5


def remove_tree(folder: Path) -> None:
    """Remove `folder`, even if a command took away the permissions of what it holds."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_placeholder(path: Path) -> None:
    """Leaves it if a command of any process still relies on it, or if it has been filled."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(descriptor)
            if not is_placeholder(status) or not os.path.samestat(status, path.lstat()):
                return
            if any(path.iterdir()):
                path.chmod(stat.S_IMODE(path.parent.stat().st_mode))
            else:
                path.rmdir()
        finally:
            os.close(descriptor)


def is_placeholder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and status.st_mode & 0o1777 == PLACEHOLDER_MODE


def _watch() -> None:
    """Read `[KIND, PATH]` lines until graphcoder is gone, then remove what is left."""
    named = {tuple(json.loads(line)) for line in sys.stdin}
    left = [(kind, Path(path)) for kind, path in named if os.path.lexists(path)]
    if left:
        time.sleep(_COMMANDS_END_SECONDS)
    for kind, path in left:
        (remove_tree if kind == "tree" else remove_placeholder)(path)


if __name__ == "__main__":
    _watch()
