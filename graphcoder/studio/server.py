"""Runs `langgraph dev`, and copies a stored thread into it.

The server runs in a temporary folder, so that the project gains no files.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from graphcoder.attempts.files import remove_copies
from graphcoder.environment import OUTER_ENVIRONMENT, command_environment
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.graph.setup import STUDIO_WORKSPACE
from graphcoder.locations import data_dir, settings_dir
from graphcoder.storage.store import ThreadStore, local_folder
from graphcoder.studio.guard import LIFELINE, STUDIO_ORIGIN
from graphcoder.threads.thread import read_state
from graphcoder.workspace.snapshots import store as snapshot_store

GRAPH_NAME = "graphcoder"
_USUAL_PORT = 2024
_START_SECONDS = 120
_STOP_SECONDS = 10
_CONFIG = {
    "dependencies": ["."],
    "graphs": {
        GRAPH_NAME: "graphcoder.studio.served:graph",
        "attempts": "graphcoder.studio.served:attempts",
    },
    "http": {"app": "graphcoder.studio.guard:app"},
    "disable_persistence": True,
}
_QUIET = {
    "CORS_ALLOW_ORIGINS": STUDIO_ORIGIN,
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGGRAPH_STRICT_MSGPACK": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def page(self, thread: str | None) -> str:
        page = f"{STUDIO_ORIGIN}/studio/?baseUrl={self.url}"
        return f"{page}&threadId={thread}" if thread else page

    def wait(self) -> None:
        """Wait for Ctrl-C. Raise GraphcoderError if the server stops first."""
        with suppress(KeyboardInterrupt):
            self.process.wait()
            raise self.failure("stopped")

    def failure(self, what: str) -> GraphcoderError:
        tail = self.log.read_text(errors="replace")[-2000:].strip()
        return GraphcoderError(f"The Studio server {what}.", f"The end of its log:\n{tail}")


@contextmanager
def serving(workspace: Path, port: int | None) -> Iterator[Server]:
    port = _free_port(port)
    with tempfile.TemporaryDirectory(prefix="graphcoder-studio-") as name:
        server = _start(Path(name), workspace, port)
        try:
            _wait_until_ready(server)
            yield server
        finally:
            _stop(server)


@dataclass(frozen=True)
class Original:
    """A stored thread that is to be copied into the server. It is left as it is."""

    id: str
    snapshot_key: str
    values: dict[str, Any]


def read_original(store: ThreadStore, thread: str) -> Original:
    state = asyncio.run(read_state(store, thread))
    messages = [message.model_dump() for message in state["messages"]]
    return Original(thread, store.snapshot_key(thread), {**state, "messages": messages})


def copy_thread(url: str, original: Original) -> str:
    """Make a thread on the server with the original's state and snapshots. Return its ID."""
    request = {
        "metadata": {"graph_id": GRAPH_NAME, "copied_from": original.id},
        "supersteps": [{"updates": [{"values": original.values, "as_node": "finish"}]}],
    }
    try:
        with _local_client(url) as client:
            created = client.post("/threads", json=request).raise_for_status().json()
    except httpx.HTTPError as error:
        raise GraphcoderError(f"Cannot copy thread {original.id}: {error}", "Try again.") from error
    copy: str = created["thread_id"]
    snapshot_store.share(Path(original.values["setup"]["workspace"]), original.snapshot_key, copy)
    return copy


def _local_client(url: str) -> httpx.Client:
    # A proxy from the environment would not reach loopback.
    return httpx.Client(base_url=url, trust_env=False, timeout=60)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return int(probe.getsockname()[1])
    raise UsageError(f"Port {wanted} is in use.", "Choose another with --port.")


def _start(folder: Path, workspace: Path, port: int) -> Server:
    (folder / "langgraph.json").write_text(json.dumps(_CONFIG))
    environment = os.environ | _QUIET | {STUDIO_WORKSPACE: str(workspace), LIFELINE: "0"}
    environment[OUTER_ENVIRONMENT] = json.dumps(command_environment())
    if settings_dir() == data_dir():
        # The server has another working folder, so a relative home would lead elsewhere.
        environment["GRAPHCODER_HOME"] = str(data_dir())
    # With reload, a run that writes a Python file would restart the server.
    options = ["--no-reload", "--no-browser", "--host", "127.0.0.1", "--port", str(port)]
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "langgraph_cli", "dev", *options],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return Server(f"http://127.0.0.1:{port}", process, log)


def _wait_until_ready(server: Server) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with _local_client(server.url) as client:
        while server.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                if client.post("/assistants/search", json={}).raise_for_status().json():
                    return
            time.sleep(0.1)
    raise server.failure("did not start")


def _stop(server: Server) -> None:
    threads = []
    with suppress(httpx.HTTPError), _local_client(server.url) as client:
        found = client.post("/threads/search", json={"limit": 1000}, timeout=5)
        threads = found.raise_for_status().json()
    with suppress(subprocess.TimeoutExpired):
        server.process.communicate(timeout=_STOP_SECONDS)
    server.process.kill()
    server.process.wait()
    for thread in threads:
        if setup := (thread.get("values") or {}).get("setup"):
            snapshot_store.forget(Path(setup["workspace"]), thread["thread_id"])
            remove_copies(local_folder(thread["thread_id"]))
