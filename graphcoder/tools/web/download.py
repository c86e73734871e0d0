"""One bounded GET, to addresses that the gate has judged. It follows no redirect."""

import asyncio
import ssl
import zlib
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cache

import httpx

from graphcoder.errors import ActionError
from graphcoder.policy.web import host_of

MAX_BYTES = 3_000_000
SECONDS = 30
_CONNECT_SECONDS = 8
_HEADERS = {
    "User-Agent": "graphcoder",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class Download:
    response: httpx.Response
    body: bytes
    is_cut: bool


async def download(url: httpx.URL, addresses: Sequence[str]) -> Download:
    trusted = await asyncio.to_thread(_certificates)
    timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
    try:
        # No proxy is used, because a proxy would resolve the name again.
        client = await asyncio.to_thread(
            httpx.AsyncClient, verify=trusted, trust_env=False, timeout=timeout
        )
        async with asyncio.timeout(SECONDS), client:
            for address in addresses[:-1]:
                with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                    return await _get(client, url, address)
            return await _get(client, url, addresses[-1])
    except TimeoutError as error:
        raise ActionError(f"{url} did not arrive within the limit of {SECONDS} s.") from error
    except (httpx.HTTPError, httpx.InvalidURL, zlib.error) as error:
        raise ActionError(f"Cannot fetch {url}: {str(error) or type(error).__name__}") from error


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _get(client: httpx.AsyncClient, url: httpx.URL, address: str) -> Download:
    async with client.stream(
        "GET",
        url.copy_with(host=address),
        headers=_HEADERS | {"Host": url.netloc.decode("ascii")},
        extensions={"sni_hostname": host_of(url)},
    ) as response:
        body = b"" if response.has_redirect_location else await bounded_body(response)
    return Download(response, body[:MAX_BYTES], len(body) > MAX_BYTES)


async def bounded_body(response: httpx.Response) -> bytes:
    """At most one byte over MAX_BYTES. httpx would unpack each chunk whole, however large."""
    packing = response.headers.get("content-encoding", "").strip().lower()
    if packing in ("br", "zstd", "compress"):
        raise ActionError(f"The server sent {packing} data, which was not asked for.")
    is_packed = packing in ("gzip", "x-gzip", "deflate")
    unpacker, body = zlib.decompressobj(_GZIP_OR_ZLIB), bytearray()
    async with aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
        async for chunk in chunks:
            room = MAX_BYTES + 1 - len(body)
            body += unpacker.decompress(chunk, room) if is_packed else chunk[:room]
            if len(body) > MAX_BYTES or unpacker.eof:
                break
    return bytes(body)
