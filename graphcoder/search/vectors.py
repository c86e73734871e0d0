"""Keeps one embedder's vectors in Chroma, which by default is embedded in this process."""

import importlib.util
import secrets
import shutil
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from graphcoder.locations import private_dir
from graphcoder.search.embedders import EmbeddingError, Vector
from graphcoder.search.folder import DamagedError
from graphcoder.search.store import Store

COSINE = {"hnsw": {"space": "cosine"}}
_LARGEST_BATCH = 5000
_importing = threading.Lock()


class Vectors(ABC):
    """Stores and finds vectors. Each use needs the index's lock, which holding a `Store` proves.

    The store marks a key only while Chroma has it, so a kill between the two costs nothing.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        """What the store marks these vectors under."""
        self.is_open = False
        self._path = path

    def add(self, store: Store, keys: Sequence[str], vectors: Sequence[Vector]) -> None:
        with self._opened(store):
            self._write("upsert", ids=keys, embeddings=vectors)
        store.mark(self.name, keys)

    def prune(self, store: Store) -> None:
        """Drop the vectors of cards that are gone."""
        with self._opened(store):
            orphans = store.orphans(self.name)
            for start in range(0, len(orphans), _LARGEST_BATCH):
                batch = orphans[start : start + _LARGEST_BATCH]
                store.unmark(self.name, batch)
                self._write("delete", ids=batch)

    def nearest(self, store: Store, vector: Vector, limit: int) -> dict[str, float]:
        """Return the cosine similarities of the nearest cards, by key."""
        with self._opened(store):
            found = self._query(query_embeddings=[vector], n_results=limit, include=["distances"])
        pairs = zip(found["ids"][0], found["distances"][0], strict=True)
        return {key: 1 - distance for key, distance in pairs}

    def load(self) -> None:  # noqa: B027
        """Load what is needed. That may take a second or two, so do it before taking the lock."""

    def check(self) -> None:  # noqa: B027
        """Raise VectorsError if the vectors are on a server that is away."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _opened(self, store: Store) -> AbstractContextManager[None]:
        """Open the collection. Damage empties it, and raises DamagedError."""

    @abstractmethod
    def _write(self, verb: str, **fields: Any) -> None: ...

    @abstractmethod
    def _query(self, **fields: Any) -> Any: ...


class LocalVectors(Vectors):
    """Keeps the vectors in a database of their own, in the index's folder.

    Chroma keeps its graph in memory and never notices another process's writes. So each write
    leaves a token, and whoever finds a token that is not theirs opens the database again.
    """

    _client: Any = None
    _collection: Any = None
    _token = ""

    def load(self) -> None:
        try:
            with _importing:
                if "chromadb" not in sys.modules:
                    _import_chroma()
        except Exception as error:
            raise EmbeddingError("Chroma", error) from error

    def close(self) -> None:
        client = self._client
        self._client = self._collection = None
        self.is_open = False
        if client:
            client.close()

    @contextmanager
    def _opened(self, store: Store) -> Iterator[None]:
        self.load()
        try:
            if not self.is_open or self._token != self._read_token():
                self._open(store)
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in Chroma's Rust code is no Exception.
            store.unmark_all(self.name)
            with suppress(Exception):
                self.close()
            shutil.rmtree(self._path, ignore_errors=True)
            raise DamagedError(f"The vectors were damaged: {error}.", "Try again.") from error

    def _write(self, verb: str, **fields: Any) -> None:
        self._token = secrets.token_hex(8)
        (self._path / "token").write_text(self._token)
        getattr(self._collection, verb)(**fields)

    def _query(self, **fields: Any) -> Any:
        return self._collection.query(**fields)

    def _open(self, store: Store) -> None:
        import chromadb.config

        self.close()
        # What is not stated here, Chroma takes from variables meant for another Chroma.
        settings = chromadb.config.Settings(
            _env_file=None,  # type: ignore[call-arg]
            anonymized_telemetry=False,
            chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
            chroma_otel_granularity=None,
        )
        # Chroma remembers a path that it failed to open, so a rebuilt database gets a new one.
        database = next(self._path.glob("chroma-*"), self._path / f"chroma-{secrets.token_hex(4)}")
        self._client = chromadb.PersistentClient(private_dir(database), settings)
        self._collection = self._client.get_or_create_collection(
            "cards", configuration=COSINE, embedding_function=None
        )
        if self._collection.count() < store.count_embedded(self.name):
            raise ValueError("some are missing")
        self._token, self.is_open = self._read_token(), True

    def _read_token(self) -> str:
        try:
            return (self._path / "token").read_text(errors="replace")
        except FileNotFoundError:
            return ""


def _import_chroma() -> None:
    """Import Chroma without letting it read `./.env`, which is the project's and may break it.

    The package makes its default settings as it runs. So their class is imported first, and has no
    `env_file` meanwhile.
    """
    spec = importlib.util.find_spec("chromadb")
    if not (spec and spec.loader):
        raise ImportError("chromadb is not installed")
    sys.modules["chromadb"] = package = importlib.util.module_from_spec(spec)
    try:
        config = importlib.import_module("chromadb.config").Settings.model_config
        usual = config["env_file"]
        config["env_file"] = None
        try:
            spec.loader.exec_module(package)
        finally:
            config["env_file"] = usual
    except BaseException:
        del sys.modules["chromadb"]
        raise
