"""The list of threads. Each has a folder of its own, so damage to one spares the others."""

import hashlib
import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.locations import data_dir, private_dir
from graphcoder.storage.private import replace_privately

MAX_ID_LENGTH = 100
SAVED = "saved/"
"""Starts the ID of a copy that the shell's /save made."""
CARD_NAME = "thread.json"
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


def new_id() -> str:
    return secrets.token_hex(5)


def folder_of(thread: str) -> Path:
    if not thread.strip() or not thread.isprintable() or len(thread) > MAX_ID_LENGTH:
        raise UsageError(
            f"{thread[:MAX_ID_LENGTH]!r} cannot be a thread's ID.",
            f"Use 1 to {MAX_ID_LENGTH} printable characters.",
        )
    # The hash keeps apart IDs that differ only in case or in characters that a name cannot hold.
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", thread)[:40]
    digest = hashlib.sha256(thread.encode()).hexdigest()[:12]
    return data_dir() / "threads" / f"{readable}.{digest}"


def save_card(card: Card) -> None:
    replace_privately(folder_of(card.id) / CARD_NAME, json.dumps(asdict(card)).encode())


def card_of(thread: str) -> Card | None:
    return _read_card(folder_of(thread) / CARD_NAME)


def cards(workspace: Path | None = None) -> list[Card]:
    """The threads of one folder, or of all, latest first."""
    found = filter(None, map(_read_card, (data_dir() / "threads").glob(f"*/{CARD_NAME}")))
    wanted = [card for card in found if workspace is None or card.workspace == str(workspace)]
    return sorted(wanted, key=lambda card: card.updated, reverse=True)


def find(prefix: str | None, workspace: Path) -> str:
    """The thread with this ID or unique prefix; without one, the latest of `workspace`."""
    if prefix is None:
        if here := [card for card in cards(workspace) if not card.id.startswith(SAVED)]:
            return here[0].id
        raise UsageError(f"There is no thread for {workspace}.", _HOW_TO_LIST)
    if folder_of(prefix).is_dir():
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


@contextmanager
def locked(thread: str) -> Iterator[Path]:
    """Hold the thread, and give its folder. The system frees the lock if the process dies."""
    from filelock import FileLock, Timeout

    folder = private_dir(folder_of(thread))
    lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise GraphcoderError(
            f"Thread {thread} is busy: another graphcoder is running it.",
            "Wait for that one or stop it, or use another thread.",
        ) from None
    try:
        yield folder
    finally:
        lock.release()


def is_busy(thread: str) -> bool:
    try:
        with locked(thread):
            return False
    except GraphcoderError:
        return True


def remove(thread: str) -> None:
    """Delete the thread's folder. The caller holds its lock."""
    shutil.rmtree(folder_of(thread))


def _read_card(path: Path) -> Card | None:
    try:
        stored = json.loads(path.read_bytes())
        return Card(**{key.name: stored[key.name] for key in fields(Card) if key.name in stored})
    except (OSError, ValueError, TypeError):
        return None
