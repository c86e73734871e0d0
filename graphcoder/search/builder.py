"""Embeds the cards that have no vector yet, here or in the background.

A build goes a batch at a time, so that it can stop anywhere. In the background it has a process of
its own, which neither slows graphcoder nor delays its exit.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from filelock import FileLock, Timeout

from graphcoder.errors import GraphcoderError
from graphcoder.search.chroma_local import LocalVectors
from graphcoder.search.embedders import BATCH, Embedder, EmbeddingError, embedder_named
from graphcoder.search.folder import DamagedError, Folder, RemovedError
from graphcoder.search.store import Card
from graphcoder.storage.disk import replace_privately

if TYPE_CHECKING:
    from graphcoder.search.chroma_server import ServerVectors

T = TypeVar("T")
AnyVectors: TypeAlias = "LocalVectors | ServerVectors"

RETRY_SECONDS = 60
LONGEST_SECONDS = 3600
"""Then a build ends, whatever it waits for. The next query starts another."""
MOST_BUILDS = 2
"""That one graphcoder has running. Each loads a model, and a batch has many workspaces."""

_starting = threading.Lock()
_started: list[subprocess.Popen[bytes]] = []


def vectors_name(embedder: str, server: str) -> str:
    return f"{embedder} at {server}" if server else embedder


def vectors_of(folder: Folder, embedder: str, server: str) -> AnyVectors:
    """Return the embedder's vectors: on the server if there is one, else in the index's folder."""
    name = vectors_name(embedder, server)
    if not server:
        return LocalVectors(folder.for_embedder(name), name)
    from graphcoder.search.chroma_server import ServerVectors

    return ServerVectors(folder.path / f"{folder.for_embedder(name).name}.server", name, server)


def embed_missing(
    folder: Folder,
    embedder: Embedder,
    vectors: AnyVectors,
    visible: Container[str],
    *,
    patient: bool,
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Embed the missing cards of the `visible` paths only. Other runs may have added more."""
    vectors.load()
    vectors.check()
    after = ""
    while True:
        with folder.opened() as store:
            missing = store.unembedded(vectors.name, after, BATCH)
            if not missing:
                vectors.prune(store)
                return
        after = missing[-1].key
        if texts := _texts(missing, visible):
            embedded = embedder.embed(list(texts.values()), patient=patient)
            with folder.opened() as store:
                vectors.add(store, list(texts), embedded)
            advance(len(texts))


def retry_if_damaged(work: Callable[[], T]) -> T:
    """Run `work`, and once more if it finds damage, which empties what it has struck."""
    with suppress(DamagedError):
        return work()
    return work()


def _texts(cards: Sequence[Card], visible: Container[str]) -> dict[str, str]:
    return {card.key: card.text for card in cards if card.path in visible}


class BackgroundBuild:
    """The process that builds an embedder's vectors. There is one at most, and it holds `lock`."""

    def __init__(self, folder: Folder, embedder: str, server: str = "") -> None:
        self._folder = folder
        self._embedder = embedder
        self._server = server
        self._name = folder.for_embedder(vectors_name(embedder, server)).name
        self._failure = folder.path / f"{self._name}.failure"
        self._process: subprocess.Popen[bytes] | None = None

    def lock(self) -> FileLock:
        return self._folder.lock(self._name)

    def is_running(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def start(self, visible: Iterable[str]) -> bool:
        """Start it and return True, unless it or too many others run, or it has just failed."""
        with _starting:
            _started[:] = [process for process in _started if process.poll() is None]
            if len(_started) >= MOST_BUILDS or self.is_running() or self._has_just_failed():
                return False
            self._process = self._launch(visible)
            _started.append(self._process)
        return True

    def stop(self) -> None:
        """End the build, if this process started it."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _launch(self, visible: Iterable[str]) -> subprocess.Popen[bytes]:
        with tempfile.TemporaryFile("w+", dir=self._folder.path) as job:
            json.dump([str(self._folder.path), self._embedder, list(visible), self._server], job)
            job.seek(0)
            # Away from the project, whose modules and .env must not be picked up.
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                cwd=self._folder.path,
                stdin=job,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def failure(self) -> str:
        """Return why the last build failed, or "" if it did not."""
        try:
            return self._failure.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def record_failure(self, error: GraphcoderError) -> None:
        replace_privately(self._failure, f"{error.cause} {error.remedy}".encode(errors="replace"))

    def clear_failure(self) -> None:
        self._failure.unlink(missing_ok=True)

    def _has_just_failed(self) -> bool:
        try:
            return time.time() - self._failure.stat().st_mtime < RETRY_SECONDS
        except OSError:
            return False


def _build(folder: Folder, name: str, visible: set[str], server: str = "") -> None:
    builder, embedder = BackgroundBuild(folder, name, server), embedder_named(name)
    vectors = vectors_of(folder, name, server)

    def embed() -> None:
        embed_missing(
            folder,
            embedder,
            vectors,
            visible,
            patient=True,
            advance=lambda _: builder.clear_failure(),
        )

    folder.check_wanted()
    # A search holds this lock for an instant, to see whether anyone else does.
    with builder.lock().acquire(timeout=1):
        try:
            retry_if_damaged(embed)
        except RemovedError:
            return
        except GraphcoderError as error:
            builder.record_failure(error)
        except Exception as error:
            builder.record_failure(EmbeddingError(name, error))


if __name__ == "__main__":
    os.nice(10)
    signal.alarm(LONGEST_SECONDS)
    path, embedder_name, paths, server_url = json.load(sys.stdin)
    _build(Folder(Path(path)), embedder_name, set(paths), server_url)
