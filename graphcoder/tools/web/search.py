"""The WebSearch tool, which is offered only when a service is configured."""

import asyncio
import os
from functools import lru_cache
from importlib import import_module

from pydantic import Field

from graphcoder.config.settings import Settings
from graphcoder.policy.access import Access
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments

LINKUP_KEYS = ("LINKUP_API_KEY", "LINKUP_API_TOKEN")


class WebSearchArguments(LenientArguments):
    query: str = Field(pattern=r"\S")


def web_search_tool(settings: Settings) -> Tool[WebSearchArguments] | None:
    if settings.searxng_url:
        return _tool(settings.searxng_url, "")
    variable = next((name for name in LINKUP_KEYS if os.environ.get(name, "").strip()), None)
    return _tool(settings.linkup_url, variable) if variable and settings.linkup_url else None


@lru_cache(maxsize=8)
def _tool(url: str, key_variable: str) -> Tool[WebSearchArguments]:
    async def run(arguments: WebSearchArguments, ctx: ToolContext) -> ToolResult:
        await asyncio.to_thread(import_module, "graphcoder.tools.web.services")
        from graphcoder.tools.web import services

        if key_variable:
            found = await services.linkup(url, key_variable, arguments.query)
        else:
            found = await services.searxng(url, arguments.query)
        return ToolResult(found.text(ctx.max_chars))

    async def preview(arguments: WebSearchArguments, ctx: ToolContext) -> str:
        return arguments.query

    return Tool(
        name="WebSearch",
        description="Search the web.",
        arguments=WebSearchArguments,
        access=lambda arguments: Access("fetch", url),
        run=run,
        preview=preview,
    )
