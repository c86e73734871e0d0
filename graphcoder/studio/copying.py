"""Copies a stored thread into a running Studio server. The original is left as it is."""

import asyncio
from pathlib import Path
from typing import Any

import httpx

from graphcoder.errors import GraphcoderError
from graphcoder.graph.state import State
from graphcoder.studio.server import GRAPH_NAME, local_client
from graphcoder.threads.opening import read_state
from graphcoder.workspace.snapshots import store as snapshot_store


def stored_state(thread: str) -> State:
    return asyncio.run(read_state(thread))


def copy_thread(url: str, thread: str, state: State, local_name: str) -> str:
    """Returns the copy's ID. `local_name` is what the thread's snapshots go by."""
    values: dict[str, Any] = dict(state)
    values["messages"] = [message.model_dump() for message in state["messages"]]
    request = {
        "metadata": {"graph_id": GRAPH_NAME, "copied_from": thread},
        "supersteps": [{"updates": [{"values": values, "as_node": "finish"}]}],
    }
    try:
        with local_client(url) as client:
            created = client.post("/threads", json=request).raise_for_status().json()
    except httpx.HTTPError as error:
        raise GraphcoderError(f"Cannot copy thread {thread}: {error}", "Try again.") from error
    copy: str = created["thread_id"]
    snapshot_store.share(Path(state["setup"]["workspace"]), local_name, copy)
    return copy
