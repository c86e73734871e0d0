"""Copies of the text that the model last saw, by digest, to show it later what has changed.

They are a cache in the thread's folder: one that is missing costs a diff, and nothing else.
"""

import re
from contextlib import suppress
from pathlib import Path

from graphcoder.storage.disk import replace_privately

MAX_BYTES = 200_000
MOST_COPIES = 100
_SEEN = "seen"


def has(folder: Path, digest: str) -> bool:
    return (folder / _SEEN / digest).exists()


def keep(folder: Path, digest: str, text: str) -> None:
    data = text.encode()
    if len(data) > MAX_BYTES:
        return
    with suppress(OSError):
        replace_privately(folder / _SEEN / digest, data)
        copies = sorted((folder / _SEEN).iterdir(), key=lambda path: path.stat().st_mtime_ns)
        for old in copies[:-MOST_COPIES]:
            old.unlink()


def load(folder: Path, digest: str) -> str | None:
    # An imported transcript may hold anything in a digest's place.
    if re.fullmatch(r"[0-9a-f]{64}", digest):
        with suppress(OSError):
            return (folder / _SEEN / digest).read_bytes().decode(errors="replace")
    return None
