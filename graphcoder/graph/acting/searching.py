"""Searches a run's workspace. The index is imported only once a search is made."""

import asyncio

from langgraph.config import get_stream_writer

from graphcoder.events import Notice
from graphcoder.graph.starting.setup import policy_of
from graphcoder.graph.state import State
from graphcoder.search.results import Found
from graphcoder.workspace.finding.listing import Deadline

MOST_HITS = 8
READING_SECONDS = 20
QUICK_SECONDS = 1.5


async def search(state: State, query: str, *, quick: bool = False) -> Found:
    """Raises GraphcoderError if the index cannot be used."""
    policy, loop, write = policy_of(state), asyncio.get_running_loop(), get_stream_writer()
    deadline = Deadline(QUICK_SECONDS if quick else READING_SECONDS)

    def announce(text: str) -> None:
        loop.call_soon_threadsafe(write, Notice(text=text))

    def look() -> Found:
        from graphcoder.search.index import Index

        settings = policy.settings
        index = Index(policy.workspace, settings.rag_index_pattern, settings.rag_embedder, announce)
        return index.search(query, MOST_HITS, deadline=deadline, quick=quick)

    try:
        return await asyncio.to_thread(look)
    finally:
        # A thread cannot be cancelled, but this ends its reading.
        deadline.expire()
