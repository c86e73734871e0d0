"""The semantic half of a search. Whatever goes wrong here, the lexical half still answers."""

from collections.abc import Callable, Collection
from contextlib import suppress

from filelock import Timeout

from graphcoder.search.builder import Builder
from graphcoder.search.embedders import DOWNLOADING, Vector, VectorsError
from graphcoder.search.results import Report
from graphcoder.search.store import Store
from graphcoder.text import count as counted

MOST_INLINE = 48
"""A query embeds up to this many changed cards itself. More are left to the background."""
MOST_UNASKED, MOST_UNASKED_HOSTED = 200_000, 20_000
"""A query starts no first build of more cards than this: it would cost much time, or money."""
_USABLE = 0.9
"""With a smaller share embedded, the ranking would favour whatever happens to have a vector."""


class SemanticSearch:
    def __init__(self, builder: Builder) -> None:
        self.vectors = builder.vectors
        self._embedder = builder.embedder
        self._builder = builder
        self._counted = ("", (0, 0))
        self._has_orphans = False

    def close(self) -> None:
        self._builder.stop()
        self.vectors.close()

    def count(self, store: Store) -> tuple[int, int]:
        """Return how many cards have no vector, and how many there are."""
        if (revision := store.revision("files") + store.revision("vectors")) != self._counted[0]:
            missing, total = store.count_cards(self.vectors.name)
            self._counted = (revision, (missing, total))
            self._has_orphans = store.count_embedded(self.vectors.name) > total - missing
        return self._counted[1]

    def nearest(self, store: Store, vector: Vector, limit: int, *, prune: bool) -> dict[str, float]:
        """Return the nearest cards. `prune` first drops deleted code, which takes up places."""
        self.count(store)
        if prune and self._has_orphans:
            self.vectors.prune(store)
        return self.vectors.nearest(store, vector, limit)

    def embed_query(
        self,
        query: str,
        visible: Collection[str],
        counts: tuple[int, int],
        announce: Callable[[str], None],
    ) -> tuple[Vector | None, list[str]]:
        """Catch up or start a build. Return the query's vector, if it is of use, and any notes."""
        missing, total = counts
        try:
            self.vectors.check()
            if 0 < missing <= MOST_INLINE and missing < total and not self._builder.is_running():
                self._prepare(announce)
                self._builder.embed_missing(visible, patient=False)
                missing = 0
            notes = [self._build_later(visible, missing, total, announce)] if missing else []
            if not total or not _is_usable(missing, total):
                return None, [f"Matched by words only. {note}" for note in notes]
            self._prepare(announce)
            return self._embedder.embed([query])[0], notes
        except VectorsError as error:
            return None, [words_only(error)]

    def _build_later(
        self, visible: Collection[str], missing: int, total: int, announce: Callable[[str], None]
    ) -> str:
        """Start a background build if that is allowed, and return a note on its state."""
        most = MOST_UNASKED_HOSTED if self._embedder.is_hosted else MOST_UNASKED
        if total > most and not _is_usable(missing, total) and not self._builder.is_running():
            return f"{missing:,} vectors are too many to build unasked. Run `graphcoder index`."
        failure = self._builder.failure()
        if self._builder.start(visible):
            if self._embedder.is_hosted:
                announce(
                    f"Sending {counted(missing, 'excerpt')} of your files to {self._embedder.name},"
                    " which may charge for them. This goes on after graphcoder exits."
                )
            elif self._embedder.needs_download():
                announce(DOWNLOADING)
        return (
            failure or f"Vectors are building in the background: {total - missing:,} of {total:,}."
        )

    def build(
        self, visible: Collection[str], report: Report, announce: Callable[[str], None]
    ) -> int:
        """Embed all that is missing, after any build that runs. Return the number of cards."""
        done = total = 0

        def recount() -> None:
            nonlocal done, total
            with self._builder.folder.opened() as store:
                missing, total = self.count(store)
            done = total - missing
            report("Embedding", done, total)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            report("Embedding", done, total)

        while True:
            with suppress(Timeout), self._builder.lock().acquire(timeout=1):
                recount()
                if done < total:
                    self._prepare(announce)
                self._builder.embed_missing(visible, patient=True, advance=advance)
                return total
            recount()

    def _prepare(self, announce: Callable[[str], None]) -> None:
        if self._embedder.needs_download():
            announce(DOWNLOADING)
        self._embedder.prepare()
        self.vectors.load()


def words_only(error: VectorsError) -> str:
    return f"Matched by words only. {error.cause} {error.remedy}"


def _is_usable(missing: int, total: int) -> bool:
    return missing <= total * (1 - _USABLE)
