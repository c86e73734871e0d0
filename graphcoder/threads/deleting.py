"""Deletes a thread, and frees its space."""

import asyncio
from contextlib import suppress
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.graph.attempts.places import remove_copies
from graphcoder.storage import catalog
from graphcoder.storage.choice import aside
from graphcoder.threads.opening import locked, read_state
from graphcoder.workspace.snapshots import store as snapshot_store


async def delete(thread: str) -> None:
    async with locked(thread):
        card = await aside(catalog.card_of, thread)
        workspaces = {card.workspace} if card else set()
        # A damaged thread can still be deleted.
        with suppress(GraphcoderError):
            state = await read_state(thread)
            workspaces |= {mark["workspace"] for mark in state["marks"].values()}
            workspaces |= {effect["workspace"] for effect in state.get("effects", [])}
        await asyncio.to_thread(remove_copies, thread)
        for workspace in workspaces:
            await asyncio.to_thread(snapshot_store.forget, Path(workspace), thread)
        await aside(catalog.remove, thread)
