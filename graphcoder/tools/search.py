"""The tool that finds code by meaning."""

from pydantic import Field

from graphcoder.errors import ActionError, GraphcoderError
from graphcoder.policy.access import Access
from graphcoder.text import clip
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments


class SearchArguments(LenientArguments):
    query: str = Field(pattern=r"\S")


async def _search(arguments: SearchArguments, ctx: ToolContext) -> ToolResult:
    if ctx.search is None:
        raise ActionError("Code search is off. Use Grep.")
    try:
        found = await ctx.search.find(arguments.query)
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
