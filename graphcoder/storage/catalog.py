"""The list of threads. Each has a folder of its own, so damage to one spares the others.

With `storage_url` the list and the locks are in that database, and the folder holds only what
stays on this machine.
"""

import hashlib
import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.locations import data_dir, private_dir
from graphcoder.storage import choice
from graphcoder.storage.private import replace_privately

MAX_ID_LENGTH = 100
SAVED = "saved/"
"""Starts the ID of a copy that the shell's /save made."""
CARD_NAME = "thread.json"
FILE_NAME = "thread.db"
_HOW_TO_LIST = "`graphcoder threads list` shows the threads."


@dataclass(frozen=True, kw_only=True)
class Card:
    """What a listing shows of a thread. The checkpoints are the truth; each run rewrites this."""

    id: str
    title: str = ""
    workspace: str = ""
    model: str = ""
    status: str = ""
    turns: int = 0
    messages: int = 0
    updated: str = ""
    """ISO 8601, in UTC."""
    machine: str = ""
    """In a shared store, where it last ran."""


def new_id() -> str:
    return secrets.token_hex(5)


def checked(thread: str) -> str:
    if not thread.strip() or not thread.isprintable() or len(thread) > MAX_ID_LENGTH:
        raise UsageError(
            f"{thread[:MAX_ID_LENGTH]!r} cannot be a thread's ID.",
            f"Use 1 to {MAX_ID_LENGTH} printable characters.",
        )
    return thread


def local_name(thread: str) -> str:
    """What its files on this machine go by. Threads of two stores may have the same ID."""
    store = choice.shared_by_run()
    return f"{store.id}\n{thread}" if store else thread


def folder_of(thread: str) -> Path:
    # The hash keeps apart IDs that differ only in case or in characters that a name cannot hold.
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", checked(thread))[:40]
    digest = hashlib.sha256(local_name(thread).encode()).hexdigest()[:12]
    return data_dir() / "threads" / f"{readable}.{digest}"


def exists(thread: str) -> bool:
    if store := choice.shared():
        return store.exists(checked(thread))
    return (folder_of(thread) / FILE_NAME).exists()


def save_card(card: Card) -> None:
    if store := choice.shared():
        store.save_card(asdict(card))
    else:
        replace_privately(folder_of(card.id) / CARD_NAME, json.dumps(asdict(card)).encode())


def card_of(thread: str) -> Card | None:
    if store := choice.shared():
        stored = store.card_of(checked(thread))
        return _as_card(stored) if stored else None
    return _read_card(folder_of(thread) / CARD_NAME)


def cards(workspace: Path | None = None) -> list[Card]:
    """The threads of one folder, or of all, latest first."""
    if store := choice.shared():
        return [_as_card(stored) for stored in store.cards(workspace)]
    found = filter(None, map(_read_card, (data_dir() / "threads").glob(f"*/{CARD_NAME}")))
    wanted = [card for card in found if workspace is None or card.workspace == str(workspace)]
    return sorted(wanted, key=lambda card: card.updated, reverse=True)


def find(prefix: str | None, workspace: Path) -> str:
    """The thread with this ID or unique prefix; without one, the latest of `workspace`."""
    if prefix is None:
        if here := [card for card in cards(workspace) if not card.id.startswith(SAVED)]:
            return here[0].id
        raise _none_here(workspace)
    if exists(prefix) if choice.shared() else folder_of(prefix).is_dir():
        return prefix
    matches = [card.id for card in cards() if card.id.startswith(prefix)]
    if not matches:
        raise unknown(prefix)
    if len(matches) > 1:
        names = ", ".join(matches[:5])
        raise UsageError(f"{prefix!r} starts several threads' IDs: {names}.", "Give more of it.")
    return matches[0]


def names_transcript(name: str) -> bool:
    """Whether what was given for an ID is the path of a transcript instead."""
    return name.lower().endswith(".jsonl") and all(card.id != name for card in cards())


def unknown(thread: str) -> UsageError:
    return UsageError(f"There is no thread {thread!r}.", _HOW_TO_LIST)


def busy(thread: str, where: str = "") -> GraphcoderError:
    return GraphcoderError(
        f"Thread {thread} is busy: another graphcoder is running it{where}.",
        "Wait for that one or stop it, or use another thread.",
    )


@contextmanager
def locked(thread: str) -> Iterator[Path]:
    """Hold the thread, and give its folder. The system frees the lock if the process dies."""
    with choice.choosing() as chosen:
        store, folder = chosen.store, folder_of(thread)
    with store.locked(thread) if store else _file_lock(thread):
        yield private_dir(folder)


@contextmanager
def _file_lock(thread: str) -> Iterator[None]:
    from filelock import FileLock, Timeout

    folder = private_dir(folder_of(thread))
    lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise busy(thread) from None
    try:
        yield
    finally:
        lock.release()


def is_busy(thread: str) -> bool:
    if store := choice.shared():
        return store.is_busy(thread)
    try:
        with locked(thread):
            return False
    except GraphcoderError:
        return True


def remove(thread: str) -> None:
    """Delete the thread and its folder. The caller holds its lock."""
    with choice.choosing() as chosen:
        if chosen.store:
            chosen.store.remove(thread)
        shutil.rmtree(folder_of(thread))


def _none_here(workspace: Path) -> UsageError:
    for card in cards() if choice.shared() else ():
        if card.workspace == str(workspace) and not card.id.startswith(SAVED):
            return UsageError(
                f"There is no thread for {workspace} on this machine.",
                f"Thread {card.id} ran at that path on {card.machine}. Give its ID to use it.",
            )
    return UsageError(f"There is no thread for {workspace}.", _HOW_TO_LIST)


def _read_card(path: Path) -> Card | None:
    with suppress(OSError, ValueError, TypeError):
        return _as_card(json.loads(path.read_bytes()))
    return None


def _as_card(stored: dict[str, Any]) -> Card:
    return Card(**{key.name: stored[key.name] for key in fields(Card) if key.name in stored})
