"""Looks at the workspace after a crash."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphcoder.workspace.files import TEMPORARY_PREFIX, TEMPORARY_SUFFIX


def changed_after(path: Path, moment_ns: int) -> bool:
    """False only if the file was last changed, or deleted, before that moment."""
    for place in (path, *path.parents):
        # A deletion shows in the nearest folder that is left.
        with suppress(OSError):
            return place.lstat().st_ctime_ns > moment_ns
    return True


def remove_temporaries(paths: Iterable[Path]) -> None:
    """Remove what an interrupted write of these files left beside them."""
    for path in paths:
        for leftover in path.parent.glob(f"{TEMPORARY_PREFIX}*{TEMPORARY_SUFFIX}"):
            with suppress(OSError):
                leftover.unlink()
