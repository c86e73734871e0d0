"""Puts files into a stored state: all of them, or as far as can be managed none."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.workspace.files import temporary_beside, write_bytes
from graphcoder.workspace.snapshots import FileChange, Snapshots
from graphcoder.workspace.snapshots.entries import PERMISSIONS, SYMLINK


def restore(
    snapshots: Snapshots, root: Path, files: Sequence[FileChange], folders: Mapping[str, bool]
) -> None:
    """`folders` says which should exist. One that is not empty is never removed."""
    # A damaged store must show before the first file is touched.
    for file in files:
        if file.after:
            snapshots.read(file.after)
    done: list[FileChange] = []
    try:
        for file in _deletions_first(files):
            _put(snapshots, root, file)
            done.append(file)
    except (OSError, ActionError) as error:
        back = [FileChange(file.path, file.after, file.before) for file in done]
        for file in _deletions_first(back):
            with suppress(OSError, ActionError):
                _put(snapshots, root, file)
        raise GraphcoderError(
            f"The files could not be restored, and were put back as they were: {error}",
            "Mend that, and try again.",
        ) from error
    for name in sorted(folders, reverse=True):
        folder = root / name
        with suppress(OSError):
            if folder.resolve() != folder:
                continue
            if folders[name]:
                folder.mkdir(parents=True, exist_ok=True)
            else:
                folder.rmdir()


def _deletions_first(files: Sequence[FileChange]) -> list[FileChange]:
    return sorted(files, key=lambda file: file.after is not None)


def _put(snapshots: Snapshots, root: Path, file: FileChange) -> None:
    path = root / file.path
    if file.after is None:
        path.unlink(missing_ok=True)
        return
    if path.is_dir() and not path.is_symlink():
        for folder in [*sorted(path.rglob("*"), reverse=True), path]:
            folder.rmdir()
    content = snapshots.read(file.after)
    if file.after.mode != SYMLINK and not path.is_symlink():
        write_bytes(path, content, file.after.mode & PERMISSIONS)
        return
    # A link is itself replaced. Writing through it would change some other file.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(path)
    if file.after.mode == SYMLINK:
        temporary.symlink_to(os.fsdecode(content))
    else:
        write_bytes(temporary, content, file.after.mode & PERMISSIONS)
    temporary.replace(path)
