"""This machine's name among those that share a database.

A machine is a data folder, because that is where a thread's snapshots and images are. A host's
name would not do: containers share theirs, and a laptop changes its own.
"""

import os
import re
import secrets
from functools import cache
from pathlib import Path

from graphcoder.locations import data_dir, private_dir
from graphcoder.storage.disk import explain_disk_errors, replace_privately


def this_machine() -> str:
    """Return a name such as `laptop-3fa9c1d2`. The first call reads the disk."""
    return _name_in(data_dir())


@cache
def _name_in(folder: Path) -> str:
    path = folder / "machine"
    with explain_disk_errors(folder):
        if not path.exists():
            _create_name(path)
        return _plain(path.read_text(errors="replace").strip()) or "unnamed"


def _create_name(path: Path) -> None:
    from filelock import FileLock

    # Two first runs at once must agree.
    with FileLock(private_dir(path.parent) / "machine.lock", mode=0o600):
        if not path.exists():
            host = _plain(os.uname().nodename.partition(".")[0])[:30]
            replace_privately(path, f"{host}-{secrets.token_hex(4)}\n".encode())


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:50]
