"""Keeps one embedder's vectors in a Chroma database of their own, in the index's folder."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphcoder.locations import private_dir
from graphcoder.search.chroma_process import ChromaProcess, ChromaUnavailableError
from graphcoder.search.embedders import EmbeddingError, Vector
from graphcoder.search.folder import DamagedError
from graphcoder.search.store import Store

_LARGEST_BATCH = 5000
_chroma = ChromaProcess()


class LocalVectors:
    """Stores and finds vectors. Each use needs the index's lock, which holding a `Store` proves.

    Chroma keeps its graph in memory and never notices another process's writes. So each write
    leaves a token, and whoever finds a token that is not theirs opens the database again.

    The store marks a key only while Chroma has it, so a kill between the two costs nothing.
    """

    def __init__(self, path: Path, embedder: str) -> None:
        self.name = embedder
        """What the store marks these vectors under."""
        self._path = path
        self._database: Path | None = None
        self._token = ""

    @property
    def is_open(self) -> bool:
        return self._database is not None

    def load(self) -> None:
        """Start Chroma. That takes a second or two, so do it before taking the index's lock."""
        try:
            _chroma.start()
        except ChromaUnavailableError as error:
            raise EmbeddingError("Chroma", error) from error

    def check(self) -> None:
        """Do nothing: there is no server that could be away."""

    def add(self, store: Store, keys: Sequence[str], vectors: Sequence[Vector]) -> None:
        with self._opened(store) as database:
            self._leave_token()
            _chroma.call(database, "upsert", ids=list(keys), embeddings=list(vectors))
        store.mark(self.name, keys)

    def prune(self, store: Store) -> None:
        """Drop the vectors of cards that are gone."""
        orphans = store.orphans(self.name)
        if orphans:
            store.unmark(self.name, orphans)
        with self._opened(store) as database:
            for start in range(0, len(orphans), _LARGEST_BATCH):
                self._leave_token()
                _chroma.call(database, "delete", ids=orphans[start : start + _LARGEST_BATCH])

    def nearest(self, store: Store, vector: Vector, limit: int) -> dict[str, float]:
        """Return the cosine similarities of the nearest cards, by key."""
        with self._opened(store) as database:
            found = _chroma.call(
                database, "query", query_embeddings=[vector], n_results=limit, include=["distances"]
            )
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return {key: 1 - distance for key, distance in pairs}

    def close(self) -> None:
        database, self._database = self._database, None
        if database:
            _chroma.close(database)

    @contextmanager
    def _opened(self, store: Store) -> Iterator[Path]:
        """Yield the database's folder. Damage empties it, and raises DamagedError."""
        self.load()
        try:
            is_current = self._token == self._read_token()
            yield self._database if self._database and is_current else self._open(store)
        except ChromaUnavailableError as error:
            self._database = None
            raise EmbeddingError("Chroma", error) from error
        except Exception as error:
            store.unmark_all(self.name)
            self.close()
            shutil.rmtree(self._path, ignore_errors=True)
            raise DamagedError(f"The vectors were damaged: {error}.", "Try again.") from error

    def _open(self, store: Store) -> Path:
        self.close()
        # Chroma remembers a path that it failed to open, so a rebuilt database gets a new one.
        database = next(self._path.glob("chroma-*"), self._path / f"chroma-{secrets.token_hex(4)}")
        self._database, self._token = private_dir(database), self._read_token()
        if _chroma.call(database, "count") < store.count_embedded(self.name):
            raise ValueError("some are missing")
        return database

    def _read_token(self) -> str:
        try:
            return (self._path / "token").read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def _leave_token(self) -> None:
        self._token = secrets.token_hex(8)
        (self._path / "token").write_text(self._token)
