"""A workspace's search index. Everything here blocks."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from graphcoder.search import ranking, signals, upkeep, words
from graphcoder.search.building import mending
from graphcoder.search.embedders import embedder_named
from graphcoder.search.folder import LOCK_SECONDS, BusyError, Folder
from graphcoder.search.meaning import Meaning
from graphcoder.search.mirror import Mirror
from graphcoder.search.results import Found, Report
from graphcoder.search.store import Store
from graphcoder.text import storable
from graphcoder.workspace.finding.listing import Deadline
from graphcoder.workspace.paths import Workspace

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


@dataclass(frozen=True)
class Index:
    """One run's view of an index, which runs with other rules may share."""

    workspace: Workspace
    patterns: Sequence[str] = ()
    embedder: str | None = None
    announce: Callable[[str], None] = lambda text: None
    """Tells the user of a download, or of a build that may cost money, as it begins."""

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
                    near = meaning.nearest(store, vector, signals.CANDIDATES, prune=prune)
                yield store, signals.gather(store, query, near), notes + _notes(kept.mirror)

    @contextmanager
    def _held(self, deadline: Deadline) -> Iterator[tuple[_Kept, Meaning]]:
        patterns = tuple(sorted(self.patterns))
        with _opening:
            kept = _kept(Folder.of(self.workspace.root, patterns), patterns)
        if not kept.lock.acquire(timeout=min(deadline.remaining(), LOCK_SECONDS)):
            raise BusyError("Another search is updating the index.", "Try again.")
        try:
            embedder = embedder_named(self.embedder)
            if embedder.name not in kept.meanings:
                kept.meanings[embedder.name] = Meaning(kept.folder, embedder)
            yield kept, kept.meanings[embedder.name]
        finally:
            kept.lock.release()


def _notes(mirror: Mirror) -> list[str]:
    return [] if mirror.is_complete else [_INCOMPLETE]


# Never evicted: Chroma would go on holding a database that is dropped without being closed.
@cache
def _kept(folder: Folder, patterns: tuple[str, ...]) -> _Kept:
    if folder.recorded_root() is None:
        upkeep.sweep()
    return _Kept(folder, Mirror(patterns))
