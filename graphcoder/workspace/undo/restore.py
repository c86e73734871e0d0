"""Writes what a plan says: all of it, or as far as can be managed none."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.workspace.files import temporary_beside, write_bytes
from graphcoder.workspace.snapshots.compare import FileChange
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.objects import PERMISSIONS, SYMLINK
from graphcoder.workspace.undo.plan import Plan


def restore(snapshots: Snapshots, root: Path, plan: Plan) -> None:
    """Put the files and folders into their `after` state. A folder that is not empty stays."""
    folders = sorted(plan.folders, key=lambda folder: folder.path)
    for folder in folders:
        # A command may have taken away the right to write there.
        if folder.before and (path := root / folder.path).resolve() == path:
            with suppress(OSError):
                path.chmod(path.stat().st_mode | stat.S_IRWXU)
    done: list[FileChange] = []
    try:
        for file in _deletions_first(plan.files):
            _put(snapshots, root, file)
            done.append(file)
    except (OSError, ActionError, GraphcoderError) as error:
        back = [FileChange(file.path, file.after, file.before) for file in done]
        stuck = [file.path for file in _deletions_first(back) if not _try(snapshots, root, file)]
        state = (
            f"{stuck[0]} and {len(stuck) - 1} more are restored, the others not"
            if stuck
            else "They are as they were"
        )
        raise GraphcoderError(
            f"The files could not be restored: {str(error).rstrip('.')}. {state}.",
            "Mend that, and try again.",
        ) from error
    for folder in reversed(folders):
        with suppress(OSError):
            _put_folder(root / folder.path, folder)


def _try(snapshots: Snapshots, root: Path, file: FileChange) -> bool:
    try:
        _put(snapshots, root, file)
    except (OSError, ActionError, GraphcoderError):
        return False
    return True


def _put_folder(path: Path, step: FileChange) -> None:
    if path.resolve() != path:
        return
    if step.after is None:
        path.rmdir()
        return
    path.mkdir(parents=True, exist_ok=True)
    if wanted := step.after.mode & PERMISSIONS:
        path.chmod(path.stat().st_mode & ~PERMISSIONS | wanted)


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
