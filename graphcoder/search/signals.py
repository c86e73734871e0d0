"""The evidence that a file answers a query. Each signal gives a file a value from 0 to 1."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from graphcoder.search import words
from graphcoder.search.store import Store
from graphcoder.search.words import Query

CANDIDATES = 200

Scores = dict[int, float]
_STANDS_FOR_FOLDER = ("__init__", "index", "mod")


@dataclass
class Evidence:
    files: dict[str, Scores] = field(default_factory=dict)
    """By signal, then by file."""
    chunks: dict[int, Scores] = field(default_factory=lambda: defaultdict(dict))
    """By file, then by chunk: which of a file's chunks to show."""
    paths: dict[int, str] = field(default_factory=dict)


def gather(store: Store, query: Query, similar: Mapping[str, float]) -> Evidence:
    """`similar` holds the nearest cards' similarities, by key."""
    by_chunk = {
        "chunk words": _chunk_words(store, query),
        "meaning": _meaning(store, similar),
        "definition": _definitions(store, query),
    }
    found = Evidence()
    for name, files in by_chunk.items():
        found.files[name] = {file: max(chunks.values()) for file, chunks in files.items()}
        for file, chunks in files.items():
            for chunk, score in chunks.items():
                found.chunks[file][chunk] = found.chunks[file].get(chunk, 0) + score
    found.files["several hits"] = _several(found.chunks)
    found.files["file words"] = _bm25(store, "file_words", query)
    found.files["defined words"] = _bm25(store, "name_words", query)
    found.files["path words"] = _bm25(store, "path_words", query)
    candidates = json.dumps(list(set().union(*found.files.values())))
    chosen = "id IN (SELECT value FROM json_each(?))"
    found.paths = dict(store.rows(f"SELECT id, path FROM files WHERE {chosen}", candidates))
    found.files["file name"] = {file: _naming(path, query) for file, path in found.paths.items()}
    found.files["size"] = _sizes(store, candidates)
    return found


def _bm25(store: Store, table: str, query: Query, weights: str = "") -> Scores:
    if not query.terms:
        return {}
    anyof = " OR ".join(f'"{term}"' for term in query.terms)
    sql = f"""SELECT rowid, -bm25({table}{weights}) AS score FROM {table}
        WHERE {table} MATCH ? ORDER BY score DESC LIMIT {CANDIDATES}"""
    return _scaled(dict(store.rows(sql, anyof)))


def _chunk_words(store: Store, query: Query) -> dict[int, Scores]:
    scores = _bm25(store, "chunk_words", query, weights=", 3, 1")
    sql = "SELECT file, id FROM chunks WHERE id IN (SELECT value FROM json_each(?))"
    files: dict[int, Scores] = defaultdict(dict)
    for file, chunk in store.rows(sql, json.dumps(list(scores))):
        files[file][chunk] = scores[chunk]
    return files


def _meaning(store: Store, similar: Mapping[str, float]) -> dict[int, Scores]:
    sql = "SELECT key, file, chunk FROM cards WHERE key IN (SELECT value FROM json_each(?))"
    rows = store.rows(sql, json.dumps(list(similar)))
    values = [similar[key] for key, _, _ in rows]
    low, high = min(values, default=0), max(values, default=0)
    files: dict[int, Scores] = defaultdict(dict)
    for key, file, chunk in rows:
        score = (similar[key] - low) / (high - low) if high > low else 1
        files[file][chunk] = max(score, files[file].get(chunk, 0))
    return files


def _definitions(store: Store, query: Query) -> dict[int, Scores]:
    """A name counts for less where it is spelled otherwise, or many files define it."""
    sql = """SELECT name, symbol, definitions.file, chunk FROM definitions
        JOIN chunks ON chunks.id = chunk WHERE folded = ? LIMIT 1000"""
    files: dict[int, Scores] = defaultdict(dict)
    for dotted in query.names:
        pieces = dotted.split(".")
        for owner, wanted in zip(["", *pieces], pieces, strict=False):
            rows = store.rows(sql, words.folded(wanted))
            owned = [row for row in rows if f".{row[1]}".endswith(f".{owner}.{wanted}")]
            exact = owned or [row for row in rows if row[0] == wanted]
            spread = math.sqrt(len({row[2] for row in exact or rows}))
            for _, symbol, file, chunk in exact or rows:
                is_member = "." in symbol and not owned
                worth = (1 if exact else 0.5) * (0.7 if is_member else 1) / spread
                files[file][chunk] = max(worth, files[file].get(chunk, 0))
    return files


def _several(chunks: Mapping[int, Scores]) -> Scores:
    def total(scores: Scores) -> float:
        best = sorted(scores.values(), reverse=True)
        return sum(score * 0.7**place for place, score in enumerate(best))

    return _scaled({file: total(scores) for file, scores in chunks.items()})


def _naming(path: str, query: Query) -> float:
    """How much of the file's name the query spells out. Its path, given outright, counts double."""
    for given in query.paths:
        if f"/{path}".endswith(f"/{given}") or ("/" in path and given.endswith(f"/{path}")):
            return 2
    file = PurePosixPath(path)
    stem = file.parent.name if file.stem in _STANDS_FOR_FOLDER else file.stem
    if words.folded(stem) in query.terms:
        return 1
    parts = words.spaced(stem).split()
    roots = {_root(term) for term in query.terms}
    return sum(_root(part) in roots for part in parts) / max(len(parts), 1)


def _root(word: str) -> str:
    return re.sub(r"(?<=...)(ations?|ings?|ers?|ed|es|e|s)$", "", word)


def _sizes(store: Store, candidates: str) -> Scores:
    sql = """SELECT file, count(*) FROM definitions
        WHERE file IN (SELECT value FROM json_each(?)) GROUP BY file"""
    return _scaled({file: math.log1p(count) for file, count in store.rows(sql, candidates)})


def _scaled(scores: Scores) -> Scores:
    best = max(scores.values(), default=0)
    return {key: score / best for key, score in scores.items()} if best > 0 else {}
