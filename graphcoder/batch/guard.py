"""Decides who may use a worker, before the server sees the request.

Without a token only programs on this machine may: not web pages, which can make a browser post to
loopback, and not whoever a proxy passes on.
"""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from graphcoder.addresses import is_loopback
from graphcoder.batch.protocol import TOKEN, token

_PASSED_ON = ("origin", "forwarded", "x-forwarded-for", "x-real-ip")


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._token = token()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = JSONResponse({"detail": f"This needs the server's {TOKEN}."}, 401)
            await refusal(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        if self._token:
            given = headers.get("authorization", "").encode("latin-1")
            return hmac.compare_digest(given, f"Bearer {self._token}".encode())
        peer = (scope.get("client") or ("",))[0]
        is_direct = not any(name in headers for name in _PASSED_ON)
        return is_direct and is_loopback(peer) and is_loopback(_host(headers))


def _host(headers: Headers) -> str:
    try:
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""
