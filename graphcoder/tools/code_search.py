"""Searches a workspace's code from the event loop. The index is imported only once it is used."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from graphcoder.policy.policy import Policy
from graphcoder.search.results import Found
from graphcoder.workspace.walk import Deadline

MOST_HITS = 8
READING_SECONDS = 20
QUICK_SECONDS = 1.5


@dataclass(frozen=True)
class CodeSearch:
    policy: Policy
    announce: Callable[[str], None]
    """Tells the user of a download or a long build."""

    async def find(self, query: str, *, quick: bool = False) -> Found:
        """Return the best hits. Raises GraphcoderError if the index cannot be used."""
        loop, deadline = (
            asyncio.get_running_loop(),
            Deadline(QUICK_SECONDS if quick else READING_SECONDS),
        )

        def announce(text: str) -> None:
            loop.call_soon_threadsafe(self.announce, text)

        def look() -> Found:
            from graphcoder.search.index import Index

            # Attempts share the project's index, since each copy's own would take minutes to build.
            policy = self.policy.of_origin
            index = Index.of(policy.workspace, policy.settings, announce)
            return index.search(query, MOST_HITS, deadline=deadline, quick=quick)

        try:
            return await asyncio.to_thread(look)
        finally:
            # A thread cannot be cancelled, but this ends its reading.
            deadline.expire()
