"""Removes indexes, which hold a copy of the user's code."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from graphcoder.errors import GraphcoderError
from graphcoder.search.folder import BusyError, Folder, indexes_dir

UNUSED_DAYS = 60
_WAIT_SECONDS = 30


def remove_indexes(root: Path) -> int:
    """Removes those of a workspace, whatever their patterns. Returns how many there were."""
    folders = [folder for folder in _all() if folder.recorded_root() == root]
    for folder in folders:
        try:
            _remove(folder, _WAIT_SECONDS)
        except Timeout as error:
            raise BusyError("Another process is updating the index.", "Try again.") from error
        except OSError as error:
            cause = f"Cannot remove {folder.path}: {error.strerror}."
            raise GraphcoderError(cause, "Check that folder's permissions.") from error
    return len(folders)


def sweep() -> None:
    """Removes the indexes whose workspace is gone, and those that have long been unused."""
    for folder in _all():
        # A Timeout is an OSError too.
        with suppress(OSError):
            if folder.is_abandoned() or _idle_days(folder) > UNUSED_DAYS:
                _remove(folder, 0)


def _all() -> list[Folder]:
    return [Folder(lock.parent) for lock in indexes_dir().glob("*/index.lock")]


def _idle_days(folder: Folder) -> float:
    database = folder.path / "words.sqlite"
    used = (database if database.exists() else folder.path).stat().st_mtime
    return (time.time() - used) / (24 * 3600)


def _remove(folder: Folder, seconds: float) -> None:
    with folder.lock("index").acquire(seconds, poll_interval=0.01):
        shutil.rmtree(folder.path)
