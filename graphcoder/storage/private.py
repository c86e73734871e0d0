"""Writes graphcoder's own files: whole or not at all, and readable by their owner only."""

import os
import tempfile
from pathlib import Path

from graphcoder.locations import private_dir


def replace_privately(path: Path, data: bytes) -> None:
    handle, name = tempfile.mkstemp(dir=private_dir(path.parent), suffix=".tmp")
    temporary = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
