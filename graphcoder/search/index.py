"""A workspace's search index. Everything here blocks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from graphcoder.config.settings import Settings
from graphcoder.search import ranking, signals, upkeep, words
from graphcoder.search.building import mending, vectors_name
from graphcoder.search.embedders import VectorsError, embedder_named
from graphcoder.search.folder import LOCK_SECONDS, BusyError, Folder
from graphcoder.search.meaning import Meaning, words_only
from graphcoder.search.mirror import Mirror
from graphcoder.search.results import Found, Report
from graphcoder.search.store import Store
from graphcoder.text import storable
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline

_INCOMPLETE = "The index is not complete yet. The next search, or `graphcoder index`, carries on."
_GRACE_SECONDS = 2
_opening = threading.Lock()


@dataclass
class _Kept:
    """What a process keeps of an index between searches."""

    folder: Folder
    mirror: Mirror
    meanings: dict[str, Meaning] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


# Never just evicted: Chroma would go on holding a database that is dropped without being closed.
_all_kept: dict[Folder, _Kept] = {}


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
        report: Report | None = None,
    ) -> Found:
        """`deadline` bounds the reading of files. `quick` uses vectors only if they are open."""
        query, until = words.parse(storable(text)), deadline or Deadline()

        def attempt() -> Found:
            with self.evidence(query, until, quick, report) as (store, found, notes):
                return Found(ranking.best_hits(store, found, query, limit, per_file), notes)

        return mending(attempt)

    def build(self, report: Report = lambda stage, done, total: None) -> tuple[int, int]:
        """Brings words and vectors up to date. Returns how many files and cards there are."""

        def attempt() -> tuple[int, int]:
            with self._held(Deadline()) as (kept, meaning):
                with kept.folder.opened() as store:
                    visible = kept.mirror.refresh(store, self.workspace, Deadline(), report)
                    files = store.count_searchable()
                return files, meaning.build(visible, report, self.announce)

        return mending(attempt)

    @contextmanager
    def evidence(
        self,
        query: words.Query,
        deadline: Deadline,
        quick: bool = False,
        report: Report | None = None,
    ) -> Iterator[tuple[Store, signals.Evidence, list[str]]]:
        """Inside the block, the store holds no file that this run may not see."""
        with self._held(deadline) as (kept, meaning):
            with kept.folder.opened(deadline.remaining()) as store:
                visible = kept.mirror.refresh(store, self.workspace, deadline, report)
                if not query.text or (quick and not meaning.vectors.is_open):
                    yield store, signals.gather(store, query, {}), _notes(kept.mirror)
                    return
                counts = meaning.count(store)
            vector, notes = meaning.embed_query(query.text, visible, counts, self.announce)
            with kept.folder.opened(deadline.remaining() + _GRACE_SECONDS) as store:
                # The lock was free for a while, so another run may have had its way.
                if not kept.mirror.is_as_left(store):
                    kept.mirror.refresh(store, self.workspace, deadline)
                near: dict[str, float] = {}
                if vector:
                    # While files are still unread, their vectors only seem to be of no use.
                    prune = kept.mirror.is_complete
                    try:
                        near = meaning.nearest(store, vector, signals.CANDIDATES, prune=prune)
                    except VectorsError as error:
                        notes = [words_only(error)]
                yield store, signals.gather(store, query, near), notes + _notes(kept.mirror)

    @contextmanager
    def _held(self, deadline: Deadline) -> Iterator[tuple[_Kept, Meaning]]:
        patterns = tuple(sorted(self.patterns))
        with _opening:
            kept = _kept(Folder.of(self.workspace.root, patterns), patterns, self.server)
        if not kept.lock.acquire(timeout=min(deadline.remaining(), LOCK_SECONDS)):
            raise BusyError("Another search is updating the index.", "Try again.")
        try:
            embedder = embedder_named(self.embedder)
            if (name := vectors_name(embedder.name, self.server)) not in kept.meanings:
                kept.meanings[name] = Meaning(kept.folder, embedder, self.server)
            yield kept, kept.meanings[name]
        finally:
            kept.lock.release()


def _notes(mirror: Mirror) -> list[str]:
    return [] if mirror.is_complete else [_INCOMPLETE]


def close_indexes(root: Path) -> None:
    """Free what this process keeps of a workspace that it is done with, and end its builds."""
    with _opening:
        done = [_all_kept.pop(folder) for folder in list(_all_kept) if folder.root == root]
    for kept in done:
        with kept.lock:
            for meaning in kept.meanings.values():
                meaning.close()


def _kept(folder: Folder, patterns: tuple[str, ...], server: str) -> _Kept:
    if folder not in _all_kept:
        if folder.recorded_root() is None:
            upkeep.sweep(server)
        _all_kept[folder] = _Kept(folder, Mirror(patterns))
    return _all_kept[folder]
