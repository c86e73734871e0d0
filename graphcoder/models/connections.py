"""The HTTP clients: ours, which is kept open between requests, and Hugging Face's."""

import asyncio
import logging
import os
import ssl
import threading
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx

from graphcoder.environment import keys_file, set_for_ourselves
from graphcoder.errors import UsageError

CONNECT_SECONDS = 10
# A proxy cannot reach a server on the user's own machine.
_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")
# Long enough to outlast most tool calls.
_IDLE_SECONDS = 60

# A connection belongs to the event loop that opened it.
_clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
_reading = threading.Lock()


async def http_client() -> httpx.AsyncClient:
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        for ended in [other for other in list(_clients) if other.is_closed()]:
            _clients.pop(ended, None)
        # Making a client reads the certificates from disk.
        _clients.setdefault(loop, await asyncio.to_thread(_new_client))
    return _clients[loop]


async def close_http_client() -> None:
    if client := _clients.pop(asyncio.get_running_loop(), None):
        await client.aclose()


def address(base_url: str, path: str) -> httpx.URL:
    """Return the address of `path` under the base URL, whose query is kept."""
    try:
        url = httpx.URL(base_url.strip())
        valid = url.scheme in ("http", "https") and url.host and urlsplit(str(url)).port != 0
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid:
        remedy = "Give one such as http://localhost:8080/v1."
        raise UsageError("The base URL is not an http or https address.", remedy)
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + path)


def authorization(variable: str) -> dict[str, str]:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        remedy = f"Copy it again, into the environment or {keys_file()}."
        raise UsageError(f"{variable} holds characters that no key has.", remedy)
    return {"Authorization": f"Bearer {key}"} if key else {}


@cache
def _certificates(*sources: str | None) -> ssl.SSLContext:
    """Read the certificates once. Each of a batch's first tasks would spend 0.1 s on it."""
    return httpx.create_ssl_context()


def _new_client() -> httpx.AsyncClient:
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
    try:
        with _reading:
            verify = _certificates(*map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
        return httpx.AsyncClient(limits=limits, mounts=dict.fromkeys(_NEVER_PROXIED), verify=verify)
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        remedy = "Check HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
        raise UsageError(f"Cannot set up HTTP: {error}", remedy) from error


def hub_client() -> Any:
    """Import Hugging Face's client, with its telemetry off and its warnings silenced."""
    set_for_ourselves("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    import huggingface_hub.utils

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return huggingface_hub


def in_hub_cache(repository: str, name: str, revision: str) -> str | None:
    """Return the path of a file that the hub's client has downloaded, for any program."""
    path = hub_client().try_to_load_from_cache(repository, name, revision=revision)
    return path if isinstance(path, str) else None
