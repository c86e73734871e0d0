"""Stores single files, and remembers which ones need not be read again."""

import json
import operator
import os
import stat
from collections.abc import Callable, Iterable

from graphcoder.workspace.snapshots.objects import (
    FILE,
    PERMISSIONS,
    SYMLINK,
    Entry,
    Objects,
    is_marker,
    unstored,
    write_whole,
)
from graphcoder.workspace.snapshots.store import Store

MAX_FILE_BYTES = 10 * 1024 * 1024

Stamp = tuple[int, ...]
stamp_of: Callable[[os.stat_result], Stamp] = operator.attrgetter(
    "st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode"
)

_FIRST_READ_BYTES = 16_384
_SECOND = 1_000_000_000
# Reading less than this again is cheaper than rewriting the file of hashes.
_WORTH_SAVING_BYTES = 4 * 1024 * 1024
_FILE_COST_BYTES = 16 * 1024


def is_settled(stamp: Stamp, now_ns: int) -> bool:
    """False if the file could change again within one tick of its file system's clock."""
    changed = stamp[0]
    tick = _SECOND // 20 if changed % _SECOND else 2 * _SECOND
    return changed + tick < now_ns


def capture(objects: Objects, path: bytes) -> Entry | None:
    """Store the file or symlink at `path`; None if there is neither."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            # A Path would tidy the target up.
            mode, content = SYMLINK, os.readlink(path)  # noqa: PTH115
        elif not stat.S_ISREG(status.st_mode):
            return None
        else:
            mode = FILE | status.st_mode & PERMISSIONS
            content = read_regular(path) if status.st_size <= MAX_FILE_BYTES else b""
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return unstored("unreadable")
    if max(status.st_size, len(content)) > MAX_FILE_BYTES:
        return unstored((status.st_size, status.st_mtime_ns, status.st_ino))
    return Entry(mode, objects.write_blob(content))


def read_regular(path: bytes) -> bytes:
    """Read up to one byte past the limit, without following a link or waiting on a pipe."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # Each read first allocates all that it asks for, and most files are small.
        content, size = b"", _FIRST_READ_BYTES
        while chunk := os.read(descriptor, min(size, MAX_FILE_BYTES + 1 - len(content))):
            content += chunk
            size = max(size, 4 * len(content))
        return content
    finally:
        os.close(descriptor)


class Hashes:
    """The entry that each file had at a stamp. Saved, so that a new process need not read all."""

    def __init__(self, store: Store) -> None:
        self.generation = store.generation()
        self._path = store.path / "hashes.json"
        self._known = self._load()
        self._unsaved_bytes = 0

    def entry(self, objects: Objects, path: bytes, stamp: Stamp, now_ns: int) -> Entry | None:
        known = self._known.get(path)
        if known and known[0] == stamp:
            return known[1]
        entry = capture(objects, path)
        if entry and not is_marker(entry) and is_settled(stamp, now_ns):
            self._known[path] = (stamp, entry)
            self._unsaved_bytes += stamp[2] + _FILE_COST_BYTES
        return entry

    def save_if_worthwhile(self, present: Iterable[bytes]) -> None:
        if self._unsaved_bytes < _WORTH_SAVING_BYTES:
            return
        self._known = {path: self._known[path] for path in present if path in self._known}
        files = {os.fsdecode(path): known for path, known in self._known.items()}
        saved = json.dumps({"generation": self.generation, "files": files})
        write_whole(self._path.parent, self._path, saved.encode())
        self._unsaved_bytes = 0

    def _load(self) -> dict[bytes, tuple[Stamp, Entry]]:
        try:
            saved = json.loads(self._path.read_bytes())
            files = saved["files"] if saved["generation"] == self.generation else {}
            return {
                os.fsencode(path): (tuple(stamp), Entry(*entry))
                for path, (stamp, entry) in files.items()
            }
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return {}
