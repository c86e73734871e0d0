"""Opens, searches, builds and removes a workspace's index. Everything here blocks."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from filelock import Timeout

from graphcoder.config.settings import Settings
from graphcoder.errors import GraphcoderError
from graphcoder.search import ranking, words
from graphcoder.search.embedders import VectorsError, embedder_named
from graphcoder.search.folder import LOCK_SECONDS, BusyError, Folder, indexes_dir, retry_if_damaged
from graphcoder.search.results import Found, Report, no_report
from graphcoder.search.semantic import SemanticSearch, words_only
from graphcoder.search.store import Store
from graphcoder.search.sync import FileSync
from graphcoder.text import storable
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline

UNUSED_DAYS = 60
_INCOMPLETE = "The index is not complete yet. The next search, or `graphcoder index`, carries on."
_GRACE_SECONDS = 2
_WAIT_SECONDS = 30


@dataclass
class _OpenIndex:
    """What a process keeps of an index between searches."""

    folder: Folder
    files: FileSync
    semantic: dict[tuple[str, str], SemanticSearch] = field(default_factory=dict)
    """By embedder and server."""
    lock: threading.Lock = field(default_factory=threading.Lock)


# Never just evicted: Chroma would go on holding a database that is dropped without being closed.
_open_indexes: dict[Folder, _OpenIndex] = {}
_opening = threading.Lock()


@dataclass(frozen=True)
class Index:
    """One run's view of an index, which runs with other rules may share."""

    workspace: Workspace
    patterns: Sequence[str] = ()
    embedder: str | None = None
    announce: Callable[[str], None] = lambda text: None
    """Tells the user of a download, or of a build that may cost money, as it begins."""
    server: str = ""
    """The URL of a Chroma server that holds the vectors."""

    @classmethod
    def of(cls, workspace: Workspace, settings: Settings, announce: Callable[[str], None]) -> Self:
        patterns, embedder = settings.rag_index_pattern, settings.rag_embedder
        return cls(workspace, patterns, embedder, announce, settings.chroma_url)

    def search(
        self,
        text: str,
        limit: int = 10,
        *,
        per_file: int = ranking.HITS_PER_FILE,
        deadline: Deadline | None = None,
        quick: bool = False,
        report: Report = no_report,
    ) -> Found:
        """Return the best hits for a query.

        `deadline` bounds the reading of files. `quick` uses vectors only if they are open.
        """
        query, until = words.parse(storable(text)), deadline or Deadline()

        def attempt() -> Found:
            with self.evidence(query, until, quick, report) as (store, found, notes):
                return Found(ranking.best_hits(store, found, query, limit, per_file), notes)

        return retry_if_damaged(attempt)

    def build(self, report: Report = no_report) -> tuple[int, int]:
        """Bring words and vectors up to date. Return how many files and cards there are."""

        def attempt() -> tuple[int, int]:
            with self._locked(Deadline()) as (index, semantic):
                with index.folder.opened() as store:
                    visible = index.files.refresh(store, self.workspace, Deadline(), report)
                    files = store.count_searchable()
                return files, semantic.build(visible, report, self.announce)

        return retry_if_damaged(attempt)

    @contextmanager
    def evidence(
        self,
        query: words.Query,
        deadline: Deadline,
        quick: bool = False,
        report: Report = no_report,
    ) -> Iterator[tuple[Store, ranking.Evidence, list[str]]]:
        """Yield the store, which holds only what this run may see, the signals and any notes."""
        with self._locked(deadline) as (index, semantic):
            with index.folder.opened(deadline.remaining()) as store:
                visible = index.files.refresh(store, self.workspace, deadline, report)
                if not query.text or (quick and not semantic.vectors.is_open):
                    yield store, ranking.gather(store, query, {}), _notes(index.files)
                    return
                counts = semantic.count(store)
            vector, notes = semantic.embed_query(query.text, visible, counts, self.announce)
            with index.folder.opened(deadline.remaining() + _GRACE_SECONDS) as store:
                # The lock was free for a while, so another run may have had its way.
                if not index.files.is_as_left(store):
                    index.files.refresh(store, self.workspace, deadline, no_report)
                near: dict[str, float] = {}
                if vector:
                    # While files are still unread, their vectors only seem to be of no use.
                    prune = index.files.is_complete
                    try:
                        near = semantic.nearest(store, vector, ranking.CANDIDATES, prune=prune)
                    except VectorsError as error:
                        notes = [words_only(error)]
                yield store, ranking.gather(store, query, near), notes + _notes(index.files)

    @contextmanager
    def _locked(self, deadline: Deadline) -> Iterator[tuple[_OpenIndex, SemanticSearch]]:
        folder = Folder.of(self.workspace.root, self.patterns)
        with _opening:
            if folder not in _open_indexes:
                if folder.recorded_root() is None:
                    remove_stale_indexes(self.server)
                _open_indexes[folder] = _OpenIndex(folder, FileSync(sorted(self.patterns)))
            index = _open_indexes[folder]
        if not index.lock.acquire(timeout=min(deadline.remaining(), LOCK_SECONDS)):
            raise BusyError("search")
        try:
            key = (embedder_named(self.embedder).name, self.server)
            if key not in index.semantic:
                index.semantic[key] = SemanticSearch(folder, *key)
            yield index, index.semantic[key]
        finally:
            index.lock.release()


def _notes(files: FileSync) -> list[str]:
    return [] if files.is_complete else [_INCOMPLETE]


def close_indexes(root: Path) -> None:
    """Free what this process keeps of a workspace that it is done with, and end its builds."""
    with _opening:
        done = [_open_indexes.pop(folder) for folder in list(_open_indexes) if folder.root == root]
    for index in done:
        with index.lock:
            for semantic in index.semantic.values():
                semantic.close()


def remove_indexes(root: Path, chroma_url: str = "") -> int:
    """Remove all of a workspace's indexes, which hold its code. Return how many there were.

    `chroma_url` is the present setting. An index may have its vectors on an earlier server.
    """
    folders = [folder for folder in _all_folders() if folder.recorded_root() == root]
    left = []
    for folder in folders:
        try:
            left += _remove(folder, _WAIT_SECONDS, chroma_url)
        except Timeout as error:
            raise BusyError("process") from error
        except OSError as error:
            cause = f"Cannot remove {folder.path}: {error.strerror}."
            raise GraphcoderError(cause, "Check that folder's permissions.") from error
    if left:
        raise left[0]
    return len(folders)


def remove_stale_indexes(chroma_url: str) -> None:
    """Remove the indexes whose workspace is gone, and those that have long been unused."""
    for folder in _all_folders():
        # A Timeout is an OSError too.
        with suppress(OSError):
            is_stale = folder.is_abandoned() or _idle_days(folder) > UNUSED_DAYS
            # A silent server would cost a search its timeout for each index.
            if is_stale and _remove(folder, 0, chroma_url):
                return


def _all_folders() -> list[Folder]:
    return [Folder(lock.parent) for lock in indexes_dir().glob("*/index.lock")]


def _idle_days(folder: Folder) -> float:
    database = folder.path / "words.sqlite"
    used = (database if database.exists() else folder.path).stat().st_mtime
    return (time.time() - used) / (24 * 3600)


def _remove(folder: Folder, seconds: float, chroma_url: str) -> list[VectorsError]:
    """Remove an index. Return why vectors were left on a server, if any were."""
    left = []
    with folder.lock("index").acquire(seconds, poll_interval=0.01):
        for record in folder.path.glob("*.server"):
            from graphcoder.search.chroma_server import drop_collection

            try:
                drop_collection(record, chroma_url)
            except VectorsError as error:
                left.append(error)
        shutil.rmtree(folder.path)
    return left
