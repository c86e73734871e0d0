"""Keeps web pages away from the Studio server, which can run commands.

Binding to loopback is not enough: any page can make the browser post to it, or point a name of
its own at it.
"""

import os
import signal
import threading
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from graphcoder.addresses import is_loopback

STUDIO_ORIGIN = "https://smith.langchain.com"
LIFELINE = "GRAPHCODER_STUDIO_LIFELINE"
"""The variable that names a pipe from `graphcoder studio`. The server ends when it closes."""


class OnlyStudio:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_welcome(Headers(scope=scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = PlainTextResponse("Only Studio and local programs may use this.", 403)
            await refusal(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})


def _is_welcome(headers: Headers) -> bool:
    host = headers.get("host", "")
    is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
    return is_local and headers.get("origin") in (None, STUDIO_ORIGIN, f"http://{host}")


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


app = Starlette(middleware=[Middleware(OnlyStudio)])

if descriptor := os.environ.pop(LIFELINE, None):
    threading.Thread(target=_end_with_parent, args=(int(descriptor),), daemon=True).start()
