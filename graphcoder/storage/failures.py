"""Turns a failure of the disk or the database into a cause and a remedy."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.locations import data_dir

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(_DAMAGED):
            raise damaged(folder, error) from error
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise _no_room(folder, error) from error
        raise _unusable(folder, error) from error
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise _no_room(folder, error.strerror) from error
        if not _is_ours(error.filename):
            raise
        raise _unusable(error.filename, error.strerror) from error


def damaged(place: object, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"The thread's database in {place} is damaged ({detail}). It was left as it is.",
        "Restore it from a backup, or delete the thread. Other threads are not affected.",
    )


def _is_ours(name: object) -> bool:
    if not isinstance(name, str | Path):
        return False
    return Path(name).is_relative_to(data_dir()) or data_dir().is_relative_to(name)


def _no_room(folder: Path, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot save to {folder}: the disk is full or failing ({detail}).",
        "Free some space, then resume the thread. Its finished steps are kept.",
    )


def _unusable(path: object, detail: object) -> GraphcoderError:
    return GraphcoderError(
        f"Cannot use {path}: {detail}.",
        "Check its permissions, or point GRAPHCODER_HOME at a folder that you can write.",
    )
