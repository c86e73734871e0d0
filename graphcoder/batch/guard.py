"""Decides who may use a server that runs commands, before the server sees the request.

Binding to loopback is not enough: any web page can make the browser post to it, or point a name of
its own at it.
"""

import hmac
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from graphcoder.addresses import is_loopback
from graphcoder.batch.protocol import TOKEN, token

_PASSED_ON = ("origin", "forwarded", "x-forwarded-for", "x-real-ip")


def guarded(app: ASGIApp, admits: Callable[[Scope], bool], status: int, why: str) -> ASGIApp:
    """Return an app that refuses the requests that `admits` does not let through."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or admits(scope):
            await app(scope, receive, send)
        elif scope["type"] == "http":
            await JSONResponse({"detail": why}, status)(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})

    return guard


def guard_worker(app: ASGIApp) -> ASGIApp:
    """Want the token. Without one admit local programs, but no page and nobody behind a proxy."""
    secret = token()

    def admits(scope: Scope) -> bool:
        headers = Headers(scope=scope)
        if secret:
            given = headers.get("authorization", "").encode("latin-1")
            return hmac.compare_digest(given, f"Bearer {secret}".encode())
        peer = (scope.get("client") or ("",))[0]
        is_direct = not any(name in headers for name in _PASSED_ON)
        return is_direct and is_loopback(peer) and has_local_host(headers)

    return guarded(app, admits, 401, f"This needs the server's {TOKEN}.")


def has_local_host(headers: Headers) -> bool:
    try:
        return is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or "")
    except ValueError:
        return False
