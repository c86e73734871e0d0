"""The SearchCode tool, and the search behind it. The index is imported only once it is used."""

import asyncio
from collections.abc import Callable

from pydantic import Field

from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.policy.access import Access
from graphcoder.policy.policy import Policy
from graphcoder.policy.secret_files import secret_files
from graphcoder.search.results import Found
from graphcoder.text import clip
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments
from graphcoder.workspace.walk import Deadline

MOST_HITS = 8
READING_SECONDS = 20
QUICK_SECONDS = 1.5


class SearchArguments(LenientArguments):
    query: str = Field(pattern=r"\S")


async def find_code(
    policy: Policy, notify: Callable[[str], None], query: str, *, quick: bool = False
) -> Found:
    """Return the best hits. Raises GraphcoderError if the index cannot be used.

    `notify` tells the user of a download or a long build.
    """
    loop = asyncio.get_running_loop()
    deadline = Deadline(QUICK_SECONDS if quick else READING_SECONDS)

    def announce(text: str) -> None:
        loop.call_soon_threadsafe(notify, text)

    def look() -> Found:
        from graphcoder.search.index import Index

        # Attempts share the project's index, since each copy's own would take minutes to build.
        origin = policy.of_origin
        secret_files(origin)
        index = Index.of(origin.workspace, origin.settings, announce)
        return index.search(query, MOST_HITS, deadline=deadline, quick=quick)

    try:
        return await asyncio.to_thread(look)
    finally:
        # A thread cannot be cancelled, but this ends its reading.
        deadline.expire()


async def _search(arguments: SearchArguments, ctx: ToolContext) -> ToolResult:
    if ctx.search is None:
        raise ActionError("Code search is off. Use Grep.")
    try:
        found = await ctx.search(arguments.query)
    except GraphcoderError as error:
        raise ActionError(f"{error.cause} Use Grep for now.") from error
    return ToolResult(clip(found.text(ctx.max_chars), ctx.max_chars))


SEARCH_CODE = Tool(
    name="SearchCode",
    description="Find code by what it does, or a definition by name. For exact text, use Grep.",
    arguments=SearchArguments,
    access=lambda arguments: Access("read", "."),
    run=_search,
)
