"""Where a batch keeps its checkouts, and the notes by which unfinished tasks go on.

Every function blocks.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from graphcoder.attempts.files import remove_copies
from graphcoder.batch.tasks import Task
from graphcoder.errors import GraphcoderError
from graphcoder.locations import data_dir
from graphcoder.search.index import close_indexes, remove_indexes
from graphcoder.storage.disk import replace_privately
from graphcoder.workspace.cleanup import remove_tree
from graphcoder.workspace.copies.checkout import Checkout
from graphcoder.workspace.snapshots.scan import forget_scanner
from graphcoder.workspace.snapshots.store import store_path

_NOTE_SUFFIX = ".thread"
_FOLDER_NOTE = "thread-folder"


def batch_folder(output: Path, parent: str | Path | None) -> Path:
    """Return the folder for the checkouts of the batch that writes this output."""
    parent = Path(parent).expanduser() if parent else data_dir() / "batches"
    return parent.resolve() / _name(output.stem, os.fsdecode(output))


def checkout_for(task: Task, folder: Path) -> Checkout:
    """Name a checkout by the task's ID, with a suffix that stands for what the task says."""
    return Checkout(folder / f"{_name(task.id, task.id)}.{task.digest[:8]}")


def noted_thread(checkout: Checkout, server: str = "") -> str | None:
    """Return the thread in which the task was begun, here or on that server."""
    try:
        return _note(checkout, server).read_text(encoding="utf-8") or None
    except FileNotFoundError:
        return None


def note_thread(checkout: Checkout, thread: str, server: str = "") -> None:
    replace_privately(_note(checkout, server), thread.encode())


def note_folder(checkout: Checkout, thread_folder: Path) -> None:
    """Note what leads to the attempts' copies. A later batch may have another store, or none."""
    replace_privately(checkout.folder / _FOLDER_NOTE, os.fsencode(thread_folder))


def forget_threads(checkout: Checkout) -> None:
    """Remove the notes, so that the task's next run starts afresh."""
    for note in checkout.folder.glob(f"*{_NOTE_SUFFIX}"):
        note.unlink()


def _note(checkout: Checkout, server: str) -> Path:
    return checkout.folder / ((_name("server", server) if server else "local") + _NOTE_SUFFIX)


def _name(shown: str, unique: str) -> str:
    digest = hashlib.sha256(unique.encode(errors="surrogateescape")).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', shown)[:50].lstrip('-')}-{digest}"


def release(checkout: Checkout, chroma_url: str, *, remove: bool) -> None:
    """Free what this process holds of a checkout. With `remove`, free the disk too."""
    forget_scanner(checkout.root)
    close_indexes(checkout.root)
    if remove:
        # An index that stays is swept away when the next one is made.
        with suppress(GraphcoderError):
            remove_indexes(checkout.root, chroma_url)
        with suppress(FileNotFoundError):
            remove_copies(Path(os.fsdecode((checkout.folder / _FOLDER_NOTE).read_bytes())))
        # First, so that a kill cannot leave half a checkout to be resumed.
        forget_threads(checkout)
        remove_tree(store_path(checkout.root))
        remove_tree(checkout.folder)
