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
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from graphcoder.errors import GraphcoderError
from graphcoder.search.embedders import BATCH, EmbeddingError, embedder_named
from graphcoder.search.folder import Folder, RemovedError, retry_if_damaged
from graphcoder.search.vectors import LocalVectors, Vectors
from graphcoder.storage.disk import replace_privately

RETRY_SECONDS = 60
LONGEST_SECONDS = 3600
"""Then a build ends, whatever it waits for. The next query starts another."""
MOST_BUILDS = 2
"""That one graphcoder has running. Each loads a model, and a batch has many workspaces."""

_starting = threading.Lock()
_started: list[subprocess.Popen[bytes]] = []


class Builder:
    """Builds one embedder's vectors. A whole build holds `lock`, so there is one at most."""

    def __init__(self, folder: Folder, embedder: str | None, server: str = "") -> None:
        self.folder = folder
        self.embedder = embedder_named(embedder)
        self.vectors = _vectors_of(folder, self.embedder.name, server)
        self._server = server
        self._name = folder.for_embedder(self.vectors.name).name
        self._failure = folder.path / f"{self._name}.failure"
        self._process: subprocess.Popen[bytes] | None = None

    def embed_missing(
        self,
        visible: Container[str],
        *,
        patient: bool,
        advance: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Embed the missing cards of the `visible` paths only. Other runs may have added more."""
        self.vectors.load()
        self.vectors.check()
        after = ""
        while True:
            with self.folder.opened() as store:
                missing = store.unembedded(self.vectors.name, after, BATCH)
                if not missing:
                    self.vectors.prune(store)
                    break
            after = missing[-1].key
            if texts := {card.key: card.text for card in missing if card.path in visible}:
                embedded = self.embedder.embed(list(texts.values()), patient=patient)
                with self.folder.opened() as store:
                    self.vectors.add(store, list(texts), embedded)
                self._failure.unlink(missing_ok=True)
                advance(len(texts))
        self._failure.unlink(missing_ok=True)

    def run(self, visible: Container[str]) -> None:
        """Do the work of the background process, which leaves a note if it fails."""
        self.folder.check_wanted()
        # A search holds this lock for an instant, to see whether anyone else does.
        with self.lock().acquire(timeout=1):
            try:
                retry_if_damaged(lambda: self.embed_missing(visible, patient=True))
            except RemovedError:
                return
            except GraphcoderError as error:
                self._record_failure(error)
            except Exception as error:
                self._record_failure(EmbeddingError(self.embedder.name, error))

    def lock(self) -> FileLock:
        return self.folder.lock(self._name)

    def is_running(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def start(self, visible: Iterable[str]) -> bool:
        """Start in the background, unless this or too many builds run, or it has just failed."""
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
        with tempfile.TemporaryFile("w+", dir=self.folder.path) as job:
            json.dump([str(self.folder.path), self.embedder.name, list(visible), self._server], job)
            job.seek(0)
            # Away from the project, whose modules and .env must not be picked up.
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                cwd=self.folder.path,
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

    def _record_failure(self, error: GraphcoderError) -> None:
        replace_privately(self._failure, f"{error.cause} {error.remedy}".encode(errors="replace"))

    def _has_just_failed(self) -> bool:
        try:
            return time.time() - self._failure.stat().st_mtime < RETRY_SECONDS
        except OSError:
            return False


def _vectors_of(folder: Folder, embedder: str, server: str) -> Vectors:
    """Return the embedder's vectors: on the server if there is one, else in the index's folder."""
    if not server:
        return LocalVectors(folder.for_embedder(embedder), embedder)
    from graphcoder.search.chroma_server import ServerVectors

    name = f"{embedder} at {server}"
    return ServerVectors(folder.path / f"{folder.for_embedder(name).name}.server", name, server)


if __name__ == "__main__":
    os.nice(10)
    signal.alarm(LONGEST_SECONDS)
    path, embedder_name, paths, server_url = json.load(sys.stdin)
    Builder(Folder(Path(path)), embedder_name, server_url).run(set(paths))
