"""Where the attempts' copies and checkpoints are kept. Whatever touches a copy blocks."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage

from graphcoder.errors import ActionError
from graphcoder.graph.attempts.record import Attempts
from graphcoder.graph.control import Control, control, thread_id
from graphcoder.locations import attempts_dir, private_dir
from graphcoder.workspace import cleanup
from graphcoder.workspace.copies.copy import Budget
from graphcoder.workspace.copies.working import Layout, WorkingCopy
from graphcoder.workspace.snapshots.history import Snapshots


def make_copy(root: Path, own: Control, key: str, budget: Budget, *, mounted: bool) -> Layout:
    """Raises OSError, or ActionError if the attempt's changes could not all be known."""
    copy = WorkingCopy(root, private_dir(_folder(own.folder) / key), mounted=mounted)
    layout = copy.make(budget)
    snapshots = Snapshots(copy.folder, own.snapshot_key)
    snapshots.take()
    if snapshots.limitation:
        raise ActionError(snapshots.limitation.replace(str(copy.folder), str(root)))
    return layout


def remove_copies(thread_folder: Path, keep: Collection[str] = ()) -> None:
    folder = _folder(thread_folder)
    with contextlib.suppress(OSError):
        for home in list(folder.iterdir()):
            if home.name not in keep:
                cleanup.remove_tree(home)
        folder.rmdir()


def checkpoints_of(key: str) -> str:
    return f"{thread_id()}/{key}"


async def remove_checkpoints(record: Attempts | None) -> None:
    """Those of attempts that are closed. Each holds the whole conversation up to then."""
    for attempt in record.get("each", []) if record and record.get("closed") else ():
        await control().checkpointer.adelete_thread(checkpoints_of(attempt["key"]))


def relocated(messages: Sequence[AnyMessage], old: str, new: str) -> list[AnyMessage]:
    """The messages, with what they record of files having been seen moved to another folder."""

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {moved(key): moved(item) for key, item in value.items()}
        is_inside = isinstance(value, str) and value.startswith(f"{old}/")
        return new + value.removeprefix(old) if is_inside else value

    def fields(message: AnyMessage) -> dict[str, Any]:
        names = ("artifact", "response_metadata")
        return {name: moved(getattr(message, name)) for name in names if hasattr(message, name)}

    return [message.model_copy(update=fields(message)) for message in messages]


def _folder(thread_folder: Path) -> Path:
    return attempts_dir() / thread_folder.name
