"""Searches a run's workspace. The index is imported only once a search is made."""

import asyncio

from langgraph.config import get_stream_writer

from graphcoder.events import Notice
from graphcoder.graph.starting.setup import at_origin, policy_of
from graphcoder.graph.state import State
from graphcoder.search.results import Found
from graphcoder.workspace.walk import Deadline

MOST_HITS = 8
READING_SECONDS = 20
QUICK_SECONDS = 1.5


async def search(state: State, query: str, *, quick: bool = False) -> Found:
    """Raises GraphcoderError if the index cannot be used."""
    # Attempts share the project's index, since each copy's own would take minutes to build.
    policy = policy_of(at_origin(state))
    loop, write = asyncio.get_running_loop(), get_stream_writer()
    deadline = Deadline(QUICK_SECONDS if quick else READING_SECONDS)

    def announce(text: str) -> None:
        loop.call_soon_threadsafe(write, Notice(text=text))

    def look() -> Found:
        from graphcoder.search.index import Index

        index = Index.of(policy.workspace, policy.settings, announce)
        return index.search(query, MOST_HITS, deadline=deadline, quick=quick)

    try:
        return await asyncio.to_thread(look)
    finally:
        # A thread cannot be cancelled, but this ends its reading.
        deadline.expire()
