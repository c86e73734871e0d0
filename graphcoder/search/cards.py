"""What is embedded: a short card for each chunk, and one for the file as a whole.

A card scores about as well as the chunk's whole text, at a third of the cost.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from graphcoder.search.chunks import Chunk
from graphcoder.search.kinds import kind_of
from graphcoder.search.words import spaced
from graphcoder.text import one_line

LONGEST_CARD = 400

_PREAMBLE = re.compile(
    r"^\s*(import|from \S+ import|use|pub use|package|#include|require)\b.*"
    r"|^.*\b(copyright|licen[sc]e)\b.*",
    re.M | re.I,
)
_COMMENT = re.compile(r"\A(?:\s*(?://|/\*|\*|#).*\n)+")


def cards(path: str, chunks: Sequence[Chunk]) -> Iterator[tuple[int, str]]:
    """Each card, after the place in `chunks` of the chunk that it leads to."""
    if not chunks or kind_of(path) == "data":
        return
    place = spaced(" ".join(PurePosixPath(path).with_suffix("").parts[-3:]))
    if outline := _outline(chunks):
        yield 0, one_line(f"{place}: {outline}", LONGEST_CARD)
    for number, chunk in enumerate(chunks):
        if body := _gist(chunk):
            yield number, one_line(f"{place}: {spaced(chunk.symbol)}. {body}", LONGEST_CARD)


def key_of(card: str) -> str:
    return hashlib.sha256(card.encode()).hexdigest()[:24]


def _outline(chunks: Sequence[Chunk]) -> str:
    named = [chunk for chunk in chunks if chunk.symbol and chunk.defines]
    named.sort(key=lambda chunk: (chunk.defines[0].startswith("_"), chunk.symbol.count(".")))
    return ", ".join(dict.fromkeys(spaced(chunk.defines[0]) for chunk in named))


def _gist(chunk: Chunk) -> str:
    if chunk.doc:
        code = _COMMENT.sub("", chunk.text)
        return f"{chunk.doc} {spaced(code[:LONGEST_CARD])}"
    text = chunk.text if chunk.symbol else _PREAMBLE.sub("", chunk.text)
    return spaced(text.strip()[: 2 * LONGEST_CARD])
