"""What a snapshot can say about a path."""

import hashlib
from typing import NamedTuple

FILE = 0o100000
PERMISSIONS = 0o777
SYMLINK = 0o120000
TREE = 0o40000
# Git's mode for a submodule, whose ID it never looks up.
MARKER = 0o160000


class Entry(NamedTuple):
    mode: int
    """FILE with all its permission bits, or SYMLINK, whose content is its target."""
    blob: str


# Markers stand for what is there but not stored. Without them, a file that became covered would
# look newly created, and undo would delete it.
IGNORED = Entry(MARKER, "01" * 20)
"""A folder that is left out by a rule. Its coming and going are worth naming."""
UNSEEN = Entry(MARKER, "02" * 20)
"""A cache, or a place that was not looked at."""
ABSENT = Entry(MARKER, "03" * 20)
"""How a tree says that a path was looked at and held no file."""

_UNSTORED_PREFIX = "ff"


def unstored(version: object) -> Entry:
    """The marker of a file that is too large or unreadable. It changes along with `version`."""
    digest = hashlib.sha256(repr(version).encode()).hexdigest()
    return Entry(MARKER, (_UNSTORED_PREFIX + digest)[:40])


def ignored_file(version: object) -> Entry:
    """Like IGNORED, but it changes along with `version`, so that an edit can be named too."""
    return Entry(MARKER, IGNORED.blob[:2] + unstored(version).blob[2:])


def is_ignored(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER and entry.blob[:2] == IGNORED.blob[:2]


def is_unstored(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER and entry.blob.startswith(_UNSTORED_PREFIX)


def is_marker(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER


def as_file(entry: Entry | None) -> Entry | None:
    """A folder is no file."""
    return None if entry is None or entry.mode == TREE else entry
