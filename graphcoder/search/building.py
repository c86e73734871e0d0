"""Embeds the cards that have no vector yet, a batch at a time, so that it can stop anywhere."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from graphcoder.search.embedders import BATCH, Embedder
from graphcoder.search.folder import DamagedError, Folder
from graphcoder.search.store import Card
from graphcoder.search.vectors import Vectors

if TYPE_CHECKING:
    from graphcoder.search.served import ServedVectors

T = TypeVar("T")
AnyVectors: TypeAlias = "Vectors | ServedVectors"


def vectors_name(embedder: str, server: str) -> str:
    return f"{embedder} at {server}" if server else embedder


def vectors_of(folder: Folder, embedder: str, server: str) -> AnyVectors:
    """In the index's folder, unless there is a server."""
    name = vectors_name(embedder, server)
    if not server:
        return Vectors(folder.for_embedder(name), name)
    from graphcoder.search.served import ServedVectors

    return ServedVectors(folder.path / f"{folder.for_embedder(name).name}.server", name, server)


def embed_missing(
    folder: Folder,
    embedder: Embedder,
    vectors: AnyVectors,
    visible: Container[str],
    *,
    patient: bool,
    advance: Callable[[int], None] = lambda count: None,
) -> None:
    """Sends only cards of the `visible` paths: a run with other rules may have added more."""
    vectors.load()
    vectors.check()
    after = ""
    while True:
        with folder.opened() as store:
            missing = store.unembedded(vectors.name, after, BATCH)
            if not missing:
                vectors.prune(store)
                return
        after = missing[-1].key
        if texts := _texts(missing, visible):
            embedded = embedder.embed(list(texts.values()), patient=patient)
            with folder.opened() as store:
                vectors.add(store, list(texts), embedded)
            advance(len(texts))


def mending(work: Callable[[], T]) -> T:
    """Damage empties what it has struck, so a second try starts clean."""
    with suppress(DamagedError):
        return work()
    return work()


def _texts(cards: Sequence[Card], visible: Container[str]) -> dict[str, str]:
    return {card.key: card.text for card in cards if card.path in visible}
