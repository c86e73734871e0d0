"""Weighs the signals, and picks the chunks to show."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from graphcoder.search.kinds import Kind, kind_of
from graphcoder.search.results import Hit
from graphcoder.search.signals import Evidence, Scores
from graphcoder.search.store import Store
from graphcoder.search.words import Query, indexed
from graphcoder.text import clip

PREVIEW_CHARS = 300
HITS_PER_FILE = 3

_SIGNALS = {
    "meaning": 1.5,
    "chunk words": 1.5,
    "phrases": 0.75,
    "file words": 1.5,
    "defined words": 1.25,
    "path words": 1.5,
    "given path": 3,
    "definition": 1,
    "several hits": 2,
    "imports": 1.25,
    "size": 1.25,
}
_KINDS: dict[Kind, float] = {"test": 0.6, "aside": 0.7, "prose": 0.75, "data": 0.5}
_ASKS_FOR: dict[Kind, re.Pattern[str]] = {
    "test": re.compile(r"\b(test(s|ed|ing)?|specs?|fixtures?)\b|\btest_", re.I),
    "aside": re.compile(r"\b(examples?|samples?|benchmarks?|vendor(ed)?)\b", re.I),
    "prose": re.compile(r"\b(docs?|document(ed|ation)|readme|changelog|guide)\b", re.I),
    "data": re.compile(r"\b(csv|lockfile|svg|\w+\.(json|po|lock))\b", re.I),
}
_NEXT_HIT = 0.8


@dataclass(frozen=True)
class Weights:
    signals: Mapping[str, float] = field(default_factory=lambda: _SIGNALS)
    kinds: Mapping[Kind, float] = field(default_factory=lambda: _KINDS)
    """What a file that is not the project's own code keeps, unless the query asks for its kind."""
    symbol: float = 6
    """How much more a definition counts when the query is only a name."""


def rank_files(found: Evidence, query: Query, weights: Weights) -> list[tuple[int, float]]:
    """Files with their scores, best first."""
    worth = dict(weights.signals)
    if query.is_symbol:
        worth["definition"] *= weights.symbol
    if not found.files["file words"]:
        # Meant to break ties between matches, these would outweigh meaning where it stands alone.
        worth |= {"size": 0, "imports": 0}
    whole = sum(weight for name, weight in worth.items() if found.files[name]) or 1
    kinds = {k: share for k, share in weights.kinds.items() if not _ASKS_FOR[k].search(query.text)}
    scores: Scores = {}
    for file, path in found.paths.items():
        total = sum(weight * found.files[name].get(file, 0) for name, weight in worth.items())
        scores[file] = kinds.get(kind_of(path), 1) * total / whole
    return sorted(scores.items(), key=lambda pair: (-pair[1], found.paths[pair[0]]))


def best_hits(store: Store, found: Evidence, query: Query, limit: int, per_file: int) -> list[Hit]:
    hits = []
    for file, score in rank_files(found, query, Weights())[:limit]:
        chunks = found.chunks.get(file) or _first_chunk(store, file)
        best = sorted(chunks, key=lambda chunk: (-chunks[chunk], chunk))[:per_file]
        for place, chunk in enumerate(best):
            share = chunks[chunk] / (chunks[best[0]] or 1) * _NEXT_HIT**place if place else 1
            sql = "SELECT start, end, symbol, text FROM chunks WHERE id = ?"
            start, end, symbol, text = store.rows(sql, chunk)[0]
            preview = _preview(text, symbol, query)
            hits.append(Hit(found.paths[file], start, end, symbol, score * share, preview))
    return sorted(hits, key=lambda hit: -hit.score)[:limit]


def _first_chunk(store: Store, file: int) -> Scores:
    return dict(store.rows("SELECT id, 1 FROM chunks WHERE file = ? ORDER BY id LIMIT 1", file))


def _preview(text: str, symbol: str, query: Query) -> str:
    """From the line that names the symbol, or else from the one that matches best."""
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    name = symbol.rpartition(".")[2]

    def fit(line: str) -> tuple[bool, int]:
        if name and name in line and not line.lstrip().startswith(("/", "*", "#", "@")):
            return True, 0
        searched = indexed(line).lower()
        return False, sum(term in searched for term in query.terms)

    first = lines.index(max(lines, key=fit)) if len(text) > PREVIEW_CHARS else 0
    margin = lines[first].removesuffix(lines[first].lstrip())
    return clip("\n".join(line.removeprefix(margin) for line in lines[first:]), PREVIEW_CHARS)
