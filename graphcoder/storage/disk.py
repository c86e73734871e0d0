"""Writes graphcoder's own files, and turns a failure of the disk into a cause and a remedy."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.locations import data_dir, private_dir

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def replace_privately(path: Path, data: bytes) -> None:
    """Write the file whole or not at all, readable by its owner only."""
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


@contextmanager
def explain_disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise disk_full(folder, error.strerror) from error
        if not _is_ours(error.filename):
            raise
        raise unusable(error.filename, error.strerror) from error


def damaged(place: object, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"The thread's database in {place} is damaged ({detail}). It was left as it is.",
        "Restore it from a backup, or delete the thread. Other threads are not affected.",
    )


def disk_full(folder: Path, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot save to {folder}: the disk is full or failing ({detail}).",
        "Free some space, then resume the thread. Its finished steps are kept.",
    )


def unusable(path: object, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot use {path}: {detail}.",
        "Check its permissions, or point GRAPHCODER_HOME at a folder that you can write.",
    )


def _is_ours(name: object) -> bool:
    if not isinstance(name, str | Path):
        return False
    return Path(name).is_relative_to(data_dir()) or data_dir().is_relative_to(name)
