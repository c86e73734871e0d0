"""Where a batch keeps what its unfinished tasks need to go on. Every function blocks."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from graphcoder.batch.tasks import Task
from graphcoder.locations import data_dir
from graphcoder.storage.disk import replace_privately
from graphcoder.workspace.copies.checkout import Checkout

_NOTE_SUFFIX = ".thread"


@dataclass(frozen=True)
class Places:
    folder: Path
    keeps_checkouts: bool

    @classmethod
    def of(cls, output: Path, chosen: Path | None) -> "Places":
        parent = chosen.expanduser() if chosen else data_dir() / "batches"
        name = _name(output.stem, os.fsdecode(output))
        return cls(parent.resolve() / name, keeps_checkouts=chosen is not None)

    def checkout(self, task: Task) -> Checkout:
        """The stem of its name stands for the task's ID, and the suffix for what it says."""
        return Checkout(self.folder / f"{_name(task.id, task.id)}.{task.digest[:8]}")

    def checkouts(self) -> list[Checkout]:
        return [Checkout(path) for path in self.folder.glob("*") if path.is_dir()]


def noted_thread(checkout: Checkout, server: str = "") -> str | None:
    """The thread in which the task was begun, here or on that server."""
    try:
        return _note(checkout, server).read_text(encoding="utf-8") or None
    except FileNotFoundError:
        return None


def note_thread(checkout: Checkout, thread: str, server: str = "") -> None:
    replace_privately(_note(checkout, server), thread.encode())


def forget_threads(checkout: Checkout) -> None:
    """The task's next run will start afresh."""
    for note in checkout.folder.glob(f"*{_NOTE_SUFFIX}"):
        note.unlink()


def _note(checkout: Checkout, server: str) -> Path:
    return checkout.folder / ((_name("server", server) if server else "local") + _NOTE_SUFFIX)


def _name(shown: str, unique: str) -> str:
    digest = hashlib.sha256(unique.encode(errors="surrogateescape")).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', shown)[:50].lstrip('-')}-{digest}"
