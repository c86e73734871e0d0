"""Deletes a thread, and frees its space."""

import asyncio
from contextlib import suppress
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.storage import catalog
from graphcoder.storage.failures import explained
from graphcoder.threads.opening import read_state
from graphcoder.workspace import snapshots


async def delete(thread: str) -> None:
    with explained(catalog.folder_of(thread)), catalog.locked(thread):
        card = catalog.card_of(thread)
        workspaces = {card.workspace} if card else set()
        # A damaged thread can still be deleted.
        with suppress(GraphcoderError):
            state = await read_state(thread)
            workspaces |= {mark["workspace"] for mark in state["marks"].values()}
            workspaces |= {effect["workspace"] for effect in state.get("effects", [])}
        for workspace in workspaces:
            await asyncio.to_thread(snapshots.forget, Path(workspace), thread)
        catalog.remove(thread)
