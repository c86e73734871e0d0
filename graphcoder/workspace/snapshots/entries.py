"""What a snapshot can say about a path."""

import hashlib
from typing import NamedTuple

FILE = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000
TREE = 0o40000
# Git's mode for a submodule, whose ID it never looks up.
MARKER = 0o160000


class Entry(NamedTuple):
    mode: int
    """As in git: 0o100644, 0o100755, or 0o120000 for a symlink, whose content is its target."""
    blob: str


# Markers stand for what is there but not stored. Without them, a file that became covered would
# look newly created, and undo would delete it.
IGNORED = Entry(MARKER, "01" * 20)
"""Left out by a rule. Its deletion is worth naming."""
UNSEEN = Entry(MARKER, "02" * 20)
"""A cache, or a place that was not looked at."""
ABSENT = Entry(MARKER, "03" * 20)
"""How a tree says that a path was looked at and held no file."""

_UNSTORED_PREFIX = "ff"


def unstored(version: object) -> Entry:
    """The marker of a file that is too large or unreadable. It changes along with `version`."""
    digest = hashlib.sha256(repr(version).encode()).hexdigest()
    return Entry(MARKER, (_UNSTORED_PREFIX + digest)[:40])


def is_unstored(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER and entry.blob.startswith(_UNSTORED_PREFIX)


def is_marker(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER


def as_file(entry: Entry | None) -> Entry | None:
    """A folder is no file."""
    return None if entry is None or entry.mode == TREE else entry
