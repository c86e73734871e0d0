"""Keeps one embedder's vectors in a collection of their own on a Chroma server."""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from graphcoder.addresses import is_loopback
from graphcoder.environment import redact
from graphcoder.search.embedders import Vector, VectorsError
from graphcoder.search.folder import DamagedError
from graphcoder.search.store import Store
from graphcoder.storage.disk import replace_privately
from graphcoder.text import one_line

_LARGEST_BATCH = 5000

KEY = "GRAPHCODER_CHROMA_API_KEY"
QUICK_SECONDS, QUERY_SECONDS, PATIENT_SECONDS = 3, 10, 60

_COLLECTIONS = "/tenants/default_tenant/databases/default_database/collections"
_CHECK = "Check that it runs, and `chroma_url`."


class ChromaServer:
    """A client for the few routes that search needs. Every method blocks, and raises VectorsError.

    Chroma's own client waits for ever on a silent server, and takes two seconds to import.
    """

    def __init__(self, url: str, *, is_configured: bool = True) -> None:
        """Send the user's token only if `is_configured`, that is, if `chroma_url` names `url`."""
        self.url = url
        self._is_configured = is_configured
        self._client: httpx.Client | None = None

    def check(self) -> None:
        self._ask("GET", f"{_COLLECTIONS}_count", int)

    def open(self, name: str, metadata: dict[str, str]) -> tuple[str, dict[str, Any]]:
        """Return a collection's ID and metadata. `metadata` counts only for a new one."""
        space = {"hnsw": {"space": "cosine"}}
        body = {"name": name, "get_or_create": True, "metadata": metadata, "configuration": space}
        found = self._ask("POST", _COLLECTIONS, dict, body)
        return str(found.get("id")), found.get("metadata") or {}

    def relabel(self, collection: str, metadata: dict[str, str]) -> None:
        self._ask("PUT", f"{_COLLECTIONS}/{collection}", object, {"new_metadata": metadata})

    def count(self, collection: str) -> int:
        return int(self._ask("GET", f"{_COLLECTIONS}/{collection}/count", int))

    def change(self, collection: str, verb: str, body: dict[str, Any]) -> None:
        self._ask("POST", f"{_COLLECTIONS}/{collection}/{verb}", object, body, PATIENT_SECONDS)

    def distances(self, collection: str, vector: list[float], limit: int) -> dict[str, float]:
        body = {"query_embeddings": [vector], "n_results": limit, "include": ["distances"]}
        # The first query loads the collection from the server's disk.
        found = self._ask("POST", f"{_COLLECTIONS}/{collection}/query", dict, body, QUERY_SECONDS)
        return dict(zip(found["ids"][0], found["distances"][0], strict=True))

    def drop(self, name: str) -> None:
        self._ask("DELETE", f"{_COLLECTIONS}/{name}", object)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _ask(
        self, method: str, route: str, kind: type, body: Any = None, seconds: float = 0
    ) -> Any:
        timeout = httpx.Timeout(seconds or QUICK_SECONDS, connect=QUICK_SECONDS)
        try:
            self._client = self._client or self._new_client()
            reply = self._client.request(method, route, json=body, timeout=timeout)
        except httpx.TimeoutException as error:
            raise self._failure("did not answer in time") from error
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
            raise self._failure(f"cannot be reached: {error}") from error
        if reply.status_code in (401, 403):
            raise self._failure("refused the request", f"Put its token in {KEY}.")
        if reply.status_code == 404 and method == "DELETE":
            return None
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if reply.is_success and isinstance(answer, kind):
            return answer
        if isinstance(answer, dict) and answer.get("message"):
            remedy = "See its log. `graphcoder index --remove` starts the index afresh."
            raise self._failure(f"said: {answer['message']}", remedy)
        raise self._failure(f"does not answer as Chroma 1 does (status {reply.status_code})")

    def _new_client(self) -> httpx.Client:
        key = os.environ.get(KEY, "").strip() if self._is_configured else ""
        return httpx.Client(
            base_url=f"{self.url}/api/v2",
            headers={"Authorization": f"Bearer {key}", "X-Chroma-Token": key} if key else {},
            # A proxy from the environment would not reach loopback.
            trust_env=not is_loopback(httpx.URL(self.url).host),
        )

    def _failure(self, what: str, remedy: str = _CHECK) -> VectorsError:
        why = one_line(redact(what), 300).rstrip(".")
        return VectorsError(f"The Chroma server at {self.url} {why}.", remedy)


@dataclass(frozen=True)
class _Record:
    """What the index knows of its collection."""

    url: str
    path: str
    """Of this record. In a copy of the index it is another's, and so is the collection."""
    name: str
    tokens: list[str]
    """The last write's, and during a write that one's too."""


class ServerVectors:
    """Stores and finds vectors, in a collection whose random name no other index shares.

    Each write leaves a token on the server and in the index. If the two differ, the server was
    emptied or restored, or someone else wrote, and the vectors are built again.
    """

    def __init__(self, record: Path, name: str, url: str) -> None:
        self.name = name
        self.is_open = False
        self._path = record
        self._server = ChromaServer(url)

    def load(self) -> None:
        """Do nothing: only a local Chroma must be started."""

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
        """Yield the collection's ID. A server that is merely away costs no vector."""
        with self._watched():
            record, marked = (
                _read_record(self._path) or self._begin(),
                store.count_embedded(self.name),
            )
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
        record, token = _read_record(self._path) or self._begin(), secrets.token_hex(8)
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
    if record := _read_record(path):
        with closing(ChromaServer(record.url, is_configured=record.url == chroma_url)) as server:
            try:
                server.drop(record.name)
            except VectorsError as error:
                remedy = f"The index is removed here. Delete the collection {record.name} there."
                raise VectorsError(error.cause, remedy) from error


def _read_record(path: Path) -> _Record | None:
    try:
        record = _Record(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return record if record.path == str(path.resolve()) else None
