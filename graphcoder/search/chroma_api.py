"""The few routes of a Chroma server that search needs.

Chroma's own client waits for ever on a silent server, and takes two seconds to import.
"""

import os
from typing import Any

import httpx

from graphcoder.addresses import is_loopback
from graphcoder.environment import redact
from graphcoder.search.embedders import VectorsError
from graphcoder.text import one_line

KEY = "GRAPHCODER_CHROMA_API_KEY"
QUICK_SECONDS, QUERY_SECONDS, PATIENT_SECONDS = 3, 10, 60

_COLLECTIONS = "/tenants/default_tenant/databases/default_database/collections"
_CHECK = "Check that it runs, and `chroma_url`."


class ChromaServer:
    """Every method blocks, and raises VectorsError."""

    def __init__(self, url: str, *, is_configured: bool = True) -> None:
        """The user's token is for the server that `chroma_url` names, and no other gets it."""
        self.url = url
        self._is_configured = is_configured
        self._client: httpx.Client | None = None

    def check(self) -> None:
        self._ask("GET", f"{_COLLECTIONS}_count", int)

    def open(self, name: str, metadata: dict[str, str]) -> tuple[str, dict[str, Any]]:
        """A collection's ID and metadata. The one given counts only for a new collection."""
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
