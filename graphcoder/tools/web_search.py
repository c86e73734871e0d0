"""The WebSearch tool, which asks LinkUp or SearXNG. It is offered only when one is configured."""

import asyncio
import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx
from pydantic import Field

from graphcoder.config.settings import Settings
from graphcoder.errors import ActionError, UsageError
from graphcoder.models.connections import address, authorization, http_client
from graphcoder.policy.access import Access
from graphcoder.text import clip, one_line
from graphcoder.tools.base import Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments
from graphcoder.tools.web_fetch import bounded_body

LINKUP_KEYS = ("LINKUP_API_KEY", "LINKUP_API_TOKEN")

MOST_SOURCES = 8
SECONDS = 60
RETRY_DELAYS = (1.0, 3.0)
_SNIPPET_CHARS = 400


class WebSearchArguments(LenientArguments):
    query: str = Field(pattern=r"\S")


@dataclass(frozen=True)
class Answer:
    summary: str = ""
    sources: list[tuple[str, str, str]] = field(default_factory=list)
    """Title, URL and excerpt."""

    def text(self, max_chars: int) -> str:
        rows = [
            f"{number}. {one_line(title, 200)}\n   {url}\n   {one_line(excerpt, _SNIPPET_CHARS)}"
            for number, (title, url, excerpt) in enumerate(self.sources[:MOST_SOURCES], 1)
        ]
        sources = "\n".join(["Sources:", *map(str.rstrip, rows)]) if rows else ""
        text = f"{clip(self.summary, max_chars // 2)}\n\n{sources}".strip()
        return clip(text, max_chars) or "Nothing was found. Try other words."


def web_search_tool(settings: Settings) -> Tool[WebSearchArguments] | None:
    if settings.searxng_url:
        return _tool(settings.searxng_url, "")
    variable = next((name for name in LINKUP_KEYS if os.environ.get(name, "").strip()), None)
    return _tool(settings.linkup_url, variable) if variable and settings.linkup_url else None


@lru_cache(maxsize=8)
def _tool(url: str, key_variable: str) -> Tool[WebSearchArguments]:
    async def run(arguments: WebSearchArguments, ctx: ToolContext) -> ToolResult:
        if key_variable:
            found = await _linkup(url, key_variable, arguments.query)
        else:
            found = await _searxng(url, arguments.query)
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


async def _linkup(base: str, key_variable: str, query: str) -> Answer:
    request = {"q": query, "depth": "standard", "outputType": "sourcedAnswer"}
    for delay in (*RETRY_DELAYS, None):
        status, reply = await _ask("LinkUp", "POST", base, key_variable, json=request)
        error = reply["error"] if isinstance(reply.get("error"), dict) else {}
        if delay is None or error.get("code") != "TOO_MANY_REQUESTS":
            break
        await asyncio.sleep(delay)
    if error.get("code") == "SEARCH_QUERY_NO_RESULT":
        return Answer()
    if status in (401, 403):
        raise ActionError(f"LinkUp refused the key. The user must correct {key_variable}.")
    if status != 200 or not reply:
        why = one_line(str(error.get("message") or error.get("code") or "no usable reply"), 300)
        raise ActionError(f"LinkUp answered {status}: {why}")
    return Answer(str(reply.get("answer") or ""), _sources(reply.get("sources"), "name", "snippet"))


async def _searxng(base: str, query: str) -> Answer:
    status, reply = await _ask("SearXNG", "GET", base, "", params={"q": query, "format": "json"})
    if status != 200 or "results" not in reply:
        raise ActionError(
            f"SearXNG answered {status}, without results. The user must check searxng_url, "
            "and that `search.formats` in the server's settings.yml lists json."
        )
    # Older servers give each answer as a string.
    answers = [a.get("answer") if isinstance(a, dict) else a for a in _listed(reply.get("answers"))]
    sources = _sources(reply["results"], "title", "content")
    if not (answers or sources) and (failed := reply.get("unresponsive_engines")):
        raise ActionError(f"SearXNG's engines did not answer: {clip(str(failed), 300)}")
    return Answer("\n".join(map(str, filter(None, answers))), sources)


async def _ask(
    service: str, method: str, base: str, key_variable: str, **request: Any
) -> tuple[int, dict[str, Any]]:
    try:
        client = await http_client()
        url = address(base.removesuffix("/search"), "/search")
        headers = authorization(key_variable) | {"Accept-Encoding": "gzip"}
        async with (
            asyncio.timeout(SECONDS),
            client.stream(method, url, headers=headers, timeout=None, **request) as response,
        ):
            body = await bounded_body(response)
    except TimeoutError as error:
        raise ActionError(f"{service} did not answer within {SECONDS} s.") from error
    except (httpx.HTTPError, httpx.InvalidURL, zlib.error, UsageError) as error:
        why = str(error) or type(error).__name__
        raise ActionError(f"Cannot reach {service}: {why}") from error
    with suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(body), dict):
            return response.status_code, reply
    return response.status_code, {}


def _sources(items: Any, title: str, excerpt: str) -> list[tuple[str, str, str]]:
    return [
        (str(item.get(title) or "Untitled"), str(item["url"]), str(item.get(excerpt) or ""))
        for item in _listed(items)
        if isinstance(item, dict) and item.get("url")
    ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
