"""What a LangGraph server loads: the graphs, and their guard. It brings its own checkpointer."""

import os
import signal
import threading

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.types import Scope

from graphcoder.agent import graph_named
from graphcoder.batch.guard import guarded, has_local_host
from graphcoder.studio.server import LIFELINE, STUDIO_ORIGIN

_REFUSAL = "Only Studio and local programs may use this."


def _admits(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    origins = (None, STUDIO_ORIGIN, f"http://{headers.get('host')}")
    return has_local_host(headers) and headers.get("origin") in origins


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)


graph = graph_named("graphcoder")
attempts = graph_named("attempts")
app = Starlette(middleware=[Middleware(guarded, admits=_admits, status=403, why=_REFUSAL)])

if descriptor := os.environ.pop(LIFELINE, None):
    threading.Thread(target=_end_with_parent, args=(int(descriptor),), daemon=True).start()
