"""Runs embedded Chroma in a child process, which all of this process's indexes share.

Importing Chroma reads settings from `./.env`, and fails on an odd one. Nothing turns that off, and
our working folder is often the user's project. So the child starts in a folder without one.
"""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

COSINE: Any = {"hnsw": {"space": "cosine"}}


class ChromaError(Exception):
    """Chroma has refused a call."""


class ChromaUnavailableError(Exception):
    """Chroma could not be started, or its process has ended."""


class ChromaProcess:
    """Our end of the child. It starts on first use, and again if it has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def start(self) -> None:
        """Have the child import Chroma, which takes a second or two the first time."""
        try:
            self.call(Path(), "import")
        except ChromaError as error:
            raise ChromaUnavailableError(str(error)) from error

    def call(self, database: Path, method: str, **arguments: Any) -> Any:
        """Call a method of the database's collection, opening the database if need be."""
        with self._lock:
            try:
                connection = self._connection()
                connection.send((database, method, arguments))
                result, failure = connection.recv()
            except BaseException as error:
                # After a Ctrl-C too, or the next call would be given this one's answer.
                self.stop()
                if isinstance(error, EOFError | OSError):
                    raise ChromaUnavailableError(str(error) or "its process ended") from error
                raise
        if failure:
            raise ChromaError(failure)
        return result

    def close(self, database: Path) -> None:
        """Free a database's memory. The next call reads it from the disk again."""
        if self._child:
            with suppress(ChromaError, ChromaUnavailableError):
                self.call(database, "close")

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with child[0] as process, child[1]:
                process.kill()

    def _connection(self) -> Connection:
        if self._child and self._child[0].poll() is not None:
            self.stop()
        if self._child is None:
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(theirs.fileno())],
                    cwd=Path(__file__).parent,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._child = process, ours
        return self._child[1]


class _Databases:
    """The child's open databases."""

    def __init__(self) -> None:
        self._open: dict[Path, tuple[Any, Any]] = {}

    def run(self, database: Path, method: str, arguments: dict[str, Any]) -> Any:
        import chromadb.config

        if method == "import":
            return None
        if method == "close":
            return self._open.pop(database)[0].close() if database in self._open else None
        if database not in self._open:
            # What is not stated here, Chroma takes from variables meant for another Chroma.
            settings = chromadb.config.Settings(
                anonymized_telemetry=False,
                chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
                chroma_otel_granularity=None,
            )
            client = chromadb.PersistentClient(database, settings)
            with ExitStack() as on_failure:
                on_failure.callback(client.close)  # type: ignore[attr-defined]
                collection = client.get_or_create_collection(
                    "cards", configuration=COSINE, embedding_function=None
                )
                on_failure.pop_all()
            self._open[database] = client, collection
        return getattr(self._open[database][1], method)(**arguments)


def _serve(connection: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    databases = _Databases()
    while True:
        request = connection.recv()
        try:
            connection.send((databases.run(*request), ""))
        except BaseException as error:  # A panic in Chroma's Rust code is no Exception.
            connection.send((None, str(error) or type(error).__name__))


def _end_with_parent() -> None:
    """Exit as soon as the parent does, because its lock on the index has gone with it."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
