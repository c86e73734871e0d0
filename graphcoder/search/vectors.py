"""One embedder's vectors, in a Chroma database of their own."""

import secrets
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from graphcoder.locations import private_dir
from graphcoder.search.embedders import EmbeddingError, Vector
from graphcoder.search.folder import DamagedError
from graphcoder.search.store import Store

_LARGEST_BATCH = 5000
_importing = threading.Lock()


def load_chroma() -> Any:
    """Takes a second or two, so call it before taking the index's lock."""
    with _importing:
        try:
            return _import_chroma()
        except Exception as error:
            raise EmbeddingError("Chroma", error) from error


@cache
def _import_chroma() -> Any:
    from unittest.mock import patch

    from pydantic_settings import DotEnvSettingsSource

    # On import Chroma takes settings from ./.env, which is the project's, and may fail on them.
    with patch.object(DotEnvSettingsSource, "_read_env_files", return_value={}):
        import chromadb
    return chromadb


class Vectors:
    """Every method needs the index's lock, which holding a `Store` proves.

    Chroma keeps its graph in memory and never notices another process's writes. So each write
    leaves a token, and whoever finds a token that is not theirs opens the database again.

    The store marks a key only while Chroma has it, so a kill between the two costs nothing.
    """

    def __init__(self, path: Path, embedder: str) -> None:
        self.name = embedder
        """What the store marks these vectors under."""
        self._path = path
        self._client: Any = None
        self._collection: Any = None
        self._token = ""

    @property
    def is_open(self) -> bool:
        return self._client is not None

    def load(self) -> None:
        load_chroma()

    def check(self) -> None:
        """There is no server that could be away."""

    def add(self, store: Store, keys: Sequence[str], vectors: Sequence[Vector]) -> None:
        with self._opened(store) as collection:
            self._leave_token()
            collection.upsert(ids=list(keys), embeddings=list(vectors))
        store.mark(self.name, keys)

    def prune(self, store: Store) -> None:
        """Drop the vectors of cards that are gone."""
        orphans = store.orphans(self.name)
        if orphans:
            store.unmark(self.name, orphans)
        with self._opened(store) as collection:
            for start in range(0, len(orphans), _LARGEST_BATCH):
                self._leave_token()
                collection.delete(ids=orphans[start : start + _LARGEST_BATCH])

    def nearest(self, store: Store, vector: Vector, limit: int) -> dict[str, float]:
        """Cosine similarities, by key."""
        with self._opened(store) as collection:
            found = collection.query([vector], n_results=limit, include=["distances"])
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return {key: 1 - distance for key, distance in pairs}

    def close(self) -> None:
        client, self._client, self._collection = self._client, None, None
        if client is not None:
            client.close()

    @contextmanager
    def _opened(self, store: Store) -> Iterator[Any]:
        chromadb = load_chroma()
        try:
            if not self.is_open or self._token != self._read_token():
                self._open(chromadb, store)
            yield self._collection
        except BaseException as error:
            # A panic in Chroma's Rust code is no Exception.
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            store.unmark_all(self.name)
            with suppress(Exception):
                self.close()
            shutil.rmtree(self._path, ignore_errors=True)
            raise DamagedError(f"The vectors were damaged: {error}.", "Try again.") from error

    def _open(self, chromadb: Any, store: Store) -> None:
        self.close()
        # What is not stated here, Chroma takes from variables that may be meant for another one.
        settings = chromadb.Settings(
            _env_file=None,
            anonymized_telemetry=False,
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            chroma_otel_granularity=None,
        )
        # Chroma remembers a path that it failed to open, so a rebuilt database gets a new one.
        database = next(self._path.glob("chroma-*"), self._path / f"chroma-{secrets.token_hex(4)}")
        self._client = chromadb.PersistentClient(private_dir(database), settings)
        self._collection = self._client.get_or_create_collection(
            "cards", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )
        self._token = self._read_token()
        if self._collection.count() < store.count_embedded(self.name):
            raise ValueError("some are missing")

    def _read_token(self) -> str:
        try:
            return (self._path / "token").read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def _leave_token(self) -> None:
        self._token = secrets.token_hex(8)
        (self._path / "token").write_text(self._token)
