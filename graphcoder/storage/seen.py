"""Copies of the text that the model last saw, by digest, to show it later what has changed.

They are only a cache: one that is missing costs a diff, and nothing else.
"""

import re
from contextlib import suppress
from pathlib import Path

from graphcoder.storage import catalog
from graphcoder.storage.private import replace_privately

MAX_BYTES = 200_000
MOST_COPIES = 100


def has(thread: str, digest: str) -> bool:
    return (_folder(thread) / digest).exists()


def keep(thread: str, digest: str, text: str) -> None:
    folder, data = _folder(thread), text.encode()
    if len(data) > MAX_BYTES:
        return
    with suppress(OSError):
        replace_privately(folder / digest, data)
        copies = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        for old in copies[:-MOST_COPIES]:
            old.unlink()


def load(thread: str, digest: str) -> str | None:
    # An imported transcript may hold anything in a digest's place.
    if re.fullmatch(r"[0-9a-f]{64}", digest):
        with suppress(OSError):
            return (_folder(thread) / digest).read_bytes().decode(errors="replace")
    return None


def _folder(thread: str) -> Path:
    return catalog.folder_of(thread) / "seen"
