"""One embedder's vectors, in a collection of their own on a Chroma server."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from graphcoder.search.chroma_api import ChromaServer
from graphcoder.search.embedders import Vector, VectorsError
from graphcoder.search.folder import DamagedError
from graphcoder.search.store import Store
from graphcoder.storage.disk import replace_privately

_LARGEST_BATCH = 5000


@dataclass(frozen=True)
class _Record:
    """What the index knows of its collection."""

    url: str
    path: str
    """Of this record. In a copy of the index it is another's, and so is the collection."""
    name: str
    tokens: list[str]
    """The last write's, and during a write that one's too."""


class ServedVectors:
    """Like `Vectors`. A collection has a random name, so no two indexes ever share one.

    Each write leaves a token on the server and in the index. If the two differ, the server was
    emptied or restored, or someone else wrote, and the vectors are built again.
    """

    def __init__(self, record: Path, name: str, url: str) -> None:
        self.name = name
        self.is_open = False
        self._path = record
        self._server = ChromaServer(url)

    def load(self) -> None:
        """There is nothing to import."""

    def check(self) -> None:
        with self._watched():
            self._server.check()

    def add(self, store: Store, keys: Sequence[str], vectors: Sequence[Vector]) -> None:
        body = {"ids": list(keys), "embeddings": [list(vector) for vector in vectors]}
        with self._opened(store) as collection:
            self._change(collection, "upsert", body)
        store.mark(self.name, keys)

    def prune(self, store: Store) -> None:
        with self._opened(store) as collection:
            orphans = store.orphans(self.name)
            for start in range(0, len(orphans), _LARGEST_BATCH):
                batch = orphans[start : start + _LARGEST_BATCH]
                store.unmark(self.name, batch)
                self._change(collection, "delete", {"ids": batch})

    def nearest(self, store: Store, vector: Vector, limit: int) -> dict[str, float]:
        with self._opened(store) as collection:
            distances = self._server.distances(collection, list(vector), limit)
        return {key: 1 - distance for key, distance in distances.items()}

    def close(self) -> None:
        self.is_open = False
        self._server.close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except VectorsError:
            self.close()
            raise

    @contextmanager
    def _opened(self, store: Store) -> Iterator[str]:
        """Gives the collection's ID. A server that is merely away costs no vector."""
        with self._watched():
            record, marked = _read(self._path) or self._begin(), store.count_embedded(self.name)
            collection, labels = self._server.open(record.name, {"token": ""})
            held = self._server.count(collection)
            if labels.get("token") not in record.tokens or held < marked or (held and not marked):
                store.unmark_all(self.name)
                self._server.drop(record.name)
                collection, _ = self._server.open(self._begin().name, {"token": ""})
                if marked:
                    cause = f"The vectors on {self._server.url} were lost or changed."
                    raise DamagedError(cause, "Try again.")
            self.is_open = True
            yield collection

    def _change(self, collection: str, verb: str, body: dict[str, Any]) -> None:
        record, token = _read(self._path) or self._begin(), secrets.token_hex(8)
        self._save(replace(record, tokens=[*record.tokens, token]))
        self._server.change(collection, verb, body)
        self._server.relabel(collection, {"token": token})
        self._save(replace(record, tokens=[token]))

    def _begin(self) -> _Record:
        name = f"graphcoder-{secrets.token_hex(12)}"
        return self._save(_Record(self._server.url, str(self._path.resolve()), name, [""]))

    def _save(self, record: _Record) -> _Record:
        replace_privately(self._path, json.dumps(asdict(record)).encode())
        return record


def drop_collection(path: Path, chroma_url: str) -> None:
    """Delete the collection that this record names, on whichever server. Raises VectorsError."""
    if record := _read(path):
        with closing(ChromaServer(record.url, is_configured=record.url == chroma_url)) as server:
            try:
                server.drop(record.name)
            except VectorsError as error:
                remedy = f"The index is removed here. Delete the collection {record.name} there."
                raise VectorsError(error.cause, remedy) from error


def _read(path: Path) -> _Record | None:
    try:
        record = _Record(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return record if record.path == str(path.resolve()) else None
