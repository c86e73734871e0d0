"""Asks an OpenAI-compatible server which models it has."""

import asyncio
import json
from dataclasses import replace
from typing import Any

import httpx

from graphcoder.config.settings import ProviderSettings
from graphcoder.environment import keys_file
from graphcoder.models import listing
from graphcoder.models.connections import address, authorization, http_client
from graphcoder.models.errors import ModelError, NoListError
from graphcoder.models.info import ModelInfo

LONGEST_SECONDS = 20
_LARGEST_PAGE = 16_000_000
_MOST_PAGES = 50
_CHECK_URL = "Check its url, which usually ends in /v1."


async def discover(name: str, provider: ProviderSettings) -> list[ModelInfo]:
    """Raises GraphcoderError, which calls the server `name`."""
    try:
        async with asyncio.timeout(LONGEST_SECONDS):
            entries = await _entries(name, provider)
            return list(await asyncio.gather(*(_described(provider, each) for each in entries)))
    except TimeoutError as error:
        cause = f"{name} did not list its models within {LONGEST_SECONDS} s."
        raise ModelError(cause, "Try again later.") from error


async def with_props(provider: ProviderSettings, info: ModelInfo) -> ModelInfo:
    """Add what a llama.cpp server says of a model. Any other server adds nothing."""
    # Without `autoload=false`, a router would load the model just to answer.
    query = {"model": info.id, "autoload": "false"}
    try:
        props = await _page("", provider, _at_root(provider, "/props").copy_merge_params(query))
    except ModelError:
        return info
    return listing.with_props(info, props)


async def _entries(name: str, provider: ProviderSettings) -> list[listing.Entry]:
    url = address(provider.url, "/models")
    page = (
        await _page(name, provider, _at_root(provider, "/models")) if _is_llama(provider) else None
    )
    # A proxy in front of llama.cpp may pass on only /v1.
    page = page or await _page(name, provider, url)
    found: dict[str, listing.Entry] = {}
    for _ in range(_MOST_PAGES):
        if (entries := listing.entries_in(page)) is None:
            raise NoListError(f"{name} has no list of models at {url}.", _CHECK_URL)
        found |= {entry["id"]: entry for entry in entries}
        if (following := _next_page(url, page)) is None:
            return list(found.values())
        page = await _page(name, provider, following)
    raise ModelError(f"The list of models of {name} has over {_MOST_PAGES} pages.", _CHECK_URL)


def _next_page(url: httpx.URL, page: Any) -> httpx.URL | None:
    """Only the link's query is used, so that the key goes to no other address."""
    link = listing.at(page, "links", "next")
    query = link.partition("?")[2] if isinstance(link, str) else ""
    return url.copy_merge_params(httpx.QueryParams(query)) if query else None


async def _described(provider: ProviderSettings, entry: listing.Entry) -> ModelInfo:
    info = listing.info_of(entry)
    if not (_is_llama(provider) or entry.get("owned_by") == "llamacpp"):
        return info
    info = replace(info, input_price=None, output_price=None, cached_price=None)
    return info if info.loaded is False else await with_props(provider, info)


def _is_llama(provider: ProviderSettings) -> bool:
    return provider.kind == "llamacpp"


def _at_root(provider: ProviderSettings, path: str) -> httpx.URL:
    base = address(provider.url, "")
    return base.copy_with(path=base.path.rstrip("/").removesuffix("/v1") + path)


async def _page(name: str, provider: ProviderSettings, url: httpx.URL) -> Any:
    """None if there is no JSON at this address."""
    client = await http_client()
    headers = authorization(provider.api_key_env)
    data = bytearray()
    try:
        async with client.stream("GET", url, headers=headers, timeout=LONGEST_SECONDS) as response:
            async for piece in response.aiter_bytes():
                data += piece
                if len(data) > _LARGEST_PAGE:
                    raise ModelError(f"The list of models of {name} is over 16 MB.", _CHECK_URL)
    except httpx.HTTPError as error:
        cause = f"Cannot reach {name} at {url.netloc.decode()}: {str(error) or 'no answer'}"
        raise ModelError(cause, "Start the server, or correct its url.") from error
    cause = f"{name} answered {response.status_code} when asked for its models."
    if response.status_code in (401, 403):
        where = f"in the environment or in {keys_file()}"
        raise ModelError(cause, f"Check {provider.api_key_env}, {where}.")
    if response.status_code == 429 or response.is_server_error:
        raise ModelError(cause, "Try again later.")
    try:
        return json.loads(data) if response.is_success else None
    except (ValueError, RecursionError):
        return None
