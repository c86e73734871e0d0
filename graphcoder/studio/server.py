"""Runs `langgraph dev`, and copies a stored thread into it.

The server runs in a temporary folder, so that the project gains no files.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from graphcoder.attempts.files import remove_copies
from graphcoder.environment import OUTER_ENVIRONMENT, command_environment
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.graph.setup import STUDIO_WORKSPACE
from graphcoder.graph.state import State
from graphcoder.locations import data_dir, settings_dir
from graphcoder.storage.store import local_folder
from graphcoder.workspace.snapshots import store as snapshot_store

GRAPH_NAME = "graphcoder"
STUDIO_ORIGIN = "https://smith.langchain.com"
LIFELINE = "GRAPHCODER_STUDIO_LIFELINE"
"""The variable that names a pipe from `graphcoder studio`. The server ends when it closes."""
_USUAL_PORT = 2024
_START_SECONDS = 120
_STOP_SECONDS = 10
_CONFIG = {
    "dependencies": ["."],
    "graphs": {
        GRAPH_NAME: "graphcoder.studio.served:graph",
        "attempts": "graphcoder.studio.served:attempts",
    },
    "http": {"app": "graphcoder.studio.served:app"},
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


@contextmanager
def serving(workspace: Path, port: int | None) -> Iterator["Server"]:
    with tempfile.TemporaryDirectory(prefix="graphcoder-studio-") as folder:
        server = Server(Path(folder), workspace, _free_port(port))
        try:
            server.wait_until_ready()
            yield server
        finally:
            server.stop()


class Server:
    def __init__(self, folder: Path, workspace: Path, port: int) -> None:
        (folder / "langgraph.json").write_text(json.dumps(_CONFIG))
        environment = os.environ | _QUIET | {STUDIO_WORKSPACE: str(workspace), LIFELINE: "0"}
        environment[OUTER_ENVIRONMENT] = json.dumps(command_environment())
        if settings_dir() == data_dir():
            # The server has another working folder, so a relative home would lead elsewhere.
            environment["GRAPHCODER_HOME"] = str(data_dir())
        # With reload, a run that writes a Python file would restart the server.
        options = ["--no-reload", "--no-browser", "--host", "127.0.0.1", "--port", str(port)]
        self.url = f"http://127.0.0.1:{port}"
        # A proxy from the environment would not reach loopback.
        self._http = httpx.Client(base_url=self.url, trust_env=False)
        self._log = folder / "server.log"
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "langgraph_cli", "dev", *options],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def page(self, thread: str | None) -> str:
        page = f"{STUDIO_ORIGIN}/studio/?baseUrl={self.url}"
        return f"{page}&threadId={thread}" if thread else page

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                if self._post("/assistants/search", {}):
                    return
            time.sleep(0.1)
        raise self._failure("did not start")

    def copy_thread(self, thread: str, state: State, snapshot_key: str) -> str:
        """Make a thread here with a stored one's state and snapshots, and return its ID."""
        values = {**state, "messages": [message.model_dump() for message in state["messages"]]}
        request = {
            "metadata": {"graph_id": GRAPH_NAME, "copied_from": thread},
            "supersteps": [{"updates": [{"values": values, "as_node": "finish"}]}],
        }
        try:
            copy: str = self._post("/threads", request)["thread_id"]
        except httpx.HTTPError as error:
            raise GraphcoderError(f"Cannot copy thread {thread}: {error}", "Try again.") from error
        snapshot_store.share(Path(state["setup"]["workspace"]), snapshot_key, copy)
        return copy

    def wait(self) -> None:
        """Wait for Ctrl-C. Raise GraphcoderError if the server stops first."""
        with suppress(KeyboardInterrupt):
            self._process.wait()
            raise self._failure("stopped")

    def stop(self) -> None:
        """End the server, and remove the snapshots and copies of its threads."""
        threads = []
        with suppress(httpx.HTTPError):
            threads = self._post("/threads/search", {"limit": 1000}, seconds=5)
        self._http.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        for thread in threads:
            if setup := (thread.get("values") or {}).get("setup"):
                snapshot_store.forget(Path(setup["workspace"]), thread["thread_id"])
                remove_copies(local_folder(thread["thread_id"]))

    def _post(self, path: str, body: dict[str, Any], seconds: float = 60) -> Any:
        return self._http.post(path, json=body, timeout=seconds).raise_for_status().json()

    def _failure(self, what: str) -> GraphcoderError:
        tail = self._log.read_text(errors="replace")[-2000:].strip()
        return GraphcoderError(f"The Studio server {what}.", f"The end of its log:\n{tail}")


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("127.0.0.1", port))
            return int(probe.getsockname()[1])
    raise UsageError(f"Port {wanted} is in use.", "Choose another with --port.")
