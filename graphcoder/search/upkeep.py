"""Removes indexes, which hold a copy of the user's code.

`chroma_url` is the present setting. An index may have its vectors on an earlier server.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from graphcoder.errors import GraphcoderError
from graphcoder.search.embedders import VectorsError
from graphcoder.search.folder import BusyError, Folder, indexes_dir

UNUSED_DAYS = 60
_WAIT_SECONDS = 30


def remove_indexes(root: Path, chroma_url: str = "") -> int:
    """Removes those of a workspace, whatever their patterns. Returns how many there were."""
    folders = [folder for folder in _all() if folder.recorded_root() == root]
    left = []
    for folder in folders:
        try:
            left += _remove(folder, _WAIT_SECONDS, chroma_url)
        except Timeout as error:
            raise BusyError("Another process is updating the index.", "Try again.") from error
        except OSError as error:
            cause = f"Cannot remove {folder.path}: {error.strerror}."
            raise GraphcoderError(cause, "Check that folder's permissions.") from error
    if left:
        raise left[0]
    return len(folders)


def sweep(chroma_url: str) -> None:
    """Removes the indexes whose workspace is gone, and those that have long been unused."""
    for folder in _all():
        # A Timeout is an OSError too.
        with suppress(OSError):
            is_stale = folder.is_abandoned() or _idle_days(folder) > UNUSED_DAYS
            # A silent server would cost a search its timeout for each index.
            if is_stale and _remove(folder, 0, chroma_url):
                return


def _all() -> list[Folder]:
    return [Folder(lock.parent) for lock in indexes_dir().glob("*/index.lock")]


def _idle_days(folder: Folder) -> float:
    database = folder.path / "words.sqlite"
    used = (database if database.exists() else folder.path).stat().st_mtime
    return (time.time() - used) / (24 * 3600)


def _remove(folder: Folder, seconds: float, chroma_url: str) -> list[VectorsError]:
    """Returns why vectors were left on a server, if any were."""
    left = []
    with folder.lock("index").acquire(seconds, poll_interval=0.01):
        for record in folder.path.glob("*.server"):
            from graphcoder.search.served import drop_collection

            try:
                drop_collection(record, chroma_url)
            except VectorsError as error:
                left.append(error)
        shutil.rmtree(folder.path)
    return left
