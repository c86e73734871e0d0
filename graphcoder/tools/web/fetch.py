"""The WebFetch tool."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from pydantic import Field

from graphcoder.errors import ActionError
from graphcoder.policy import web
from graphcoder.policy.access import Access
from graphcoder.text import clip
from graphcoder.tools.base import FollowUp, Tool, ToolContext, ToolResult
from graphcoder.tools.lenient import LenientArguments

if TYPE_CHECKING:
    import httpx

    from graphcoder.tools.web.download import Download

PART_CHARS = 20_000
_ERROR_CHARS = 500
_NOTE_CHARS = 100
_MOST_KEPT = 8

# Long pages by thread and URL, so that their parts fit together and are downloaded once.
_pages: dict[tuple[str, str], str] = {}


class FetchArguments(LenientArguments):
    url: str
    prompt: str = ""
    offset: int = Field(0, ge=0)


async def _fetch(arguments: FetchArguments, ctx: ToolContext) -> ToolResult:
    await asyncio.to_thread(import_module, "graphcoder.tools.web.download")
    from graphcoder.tools.web.download import download

    url = web.parse_url(arguments.url)
    key = (ctx.thread, str(url))
    if arguments.offset and key in _pages:
        return ToolResult(_part(str(url), _pages[key], arguments.offset, ctx.max_chars))
    got = await download(url, await _addresses(web.host_of(url), ctx))
    if got.response.has_redirect_location:
        return _redirected(arguments, url, got.response.headers["location"])
    text = await asyncio.to_thread(_text, got, str(url))
    _pages.pop(key, None)
    _pages[key] = text
    for old in list(_pages)[:-_MOST_KEPT]:
        _pages.pop(old, None)
    return ToolResult(_part(str(url), text, arguments.offset, ctx.max_chars))


async def _addresses(host: str, ctx: ToolContext) -> list[str]:
    if judged := ctx.addresses.get(host):
        return judged
    addresses = await asyncio.to_thread(web.resolve, host)
    if not all(map(web.is_public, addresses)):
        raise ActionError(
            f"{host} leads to a local or private address, which was not approved. "
            f"The user can allow it with the rule WebFetch(domain:{host})."
        )
    return addresses


def _redirected(arguments: FetchArguments, url: "httpx.URL", location: str) -> ToolResult:
    """The next hop is a call of its own, so the gate judges it."""
    import httpx

    try:
        target = str(web.parse_url(str(url.join(location))))
    except (ActionError, httpx.InvalidURL, ValueError) as error:
        where = clip(location, 200)
        raise ActionError(f"{url} redirects to {where!r}, which is no web address.") from error
    again = arguments.model_dump(exclude_defaults=True) | {"url": target}
    follow_up = FollowUp(tool=WEB_FETCH.name, arguments=again, extra={})
    return ToolResult(f"{url} redirects to {target}.", follow_up=follow_up)


def _text(got: "Download", url: str) -> str:
    from graphcoder.tools.web.readable import readable

    response = got.response
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    text = readable(got.body, kind, response.charset_encoding, url)
    if not response.is_success:
        status = f"{response.status_code} {response.reason_phrase}".strip()
        raise ActionError(f"{url} answered {status}.\n{clip(text, _ERROR_CHARS)}".strip())
    if got.is_cut:
        return f"{text}\n[The download was cut at the limit of {len(got.body):,} bytes.]"
    return text if text.strip() else "[The page has no text. It may need JavaScript.]"


def _part(url: str, text: str, start: int, max_chars: int) -> str:
    if start >= len(text):
        raise ActionError(f"The page has only {len(text):,} characters. Use a smaller offset.")
    heading = f"URL: {clip(url, 300)}\n"
    size = max(min(PART_CHARS, max_chars - len(heading) - _NOTE_CHARS), _NOTE_CHARS)
    end = start + size
    if end >= len(text):
        return heading + text[start:]
    end = text.rfind("\n", start + size // 2, end) + 1 or end
    more = f"[Characters {start}-{end} of {len(text)}. For more, WebFetch with offset={end}.]"
    return f"{heading}{text[start:end]}\n{more}"


WEB_FETCH = Tool(
    name="WebFetch",
    description="Show a web page as Markdown.",
    arguments=FetchArguments,
    access=lambda arguments: Access("fetch", arguments.url),
    run=_fetch,
)
