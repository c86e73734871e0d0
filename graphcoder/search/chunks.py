"""Cuts a file into chunks: its definitions, and windows of the lines that are left."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from graphcoder.search.definitions import Definition, definitions
from graphcoder.search.languages import grammar_for

WINDOW_LINES = 40
LONGEST_CHUNK_LINES = 80

_VARIABLE = re.compile(
    r"^(?:(?:export|pub(?:\(\w+\))?|const|let|var|static|type) +)*(\w+)(?::[^=\n]+| *)=(?!=)"
    r"|^#define +(\w+)",
    re.M,
)


@dataclass(frozen=True)
class Chunk:
    start: int
    """From 1."""
    end: int
    """Inclusive."""
    text: str
    symbol: str = ""
    """With its owners: `Cart.total`. Empty outside any definition."""
    doc: str = ""
    defines: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Owner:
    symbol: str
    definition: Definition


def split(path: str, text: str) -> list[Chunk]:
    """Chunks never overlap: a class's are the lines that none of its methods has."""
    lines = text.removesuffix("\n").split("\n")
    grammar = grammar_for(path, text)
    owners = _owners(definitions(grammar, text) if grammar else [], len(lines))
    chunks: list[Chunk] = []
    for owner, group in groupby(range(len(lines)), key=owners.__getitem__):
        numbers = list(group)
        for start, end in _windows(lines, numbers[0], numbers[-1] + 1, is_whole=bool(owner)):
            body = "\n".join(lines[start:end])
            if owner is None:
                names = tuple(a or b for a, b in _VARIABLE.findall(body)) if grammar else ()
                chunks.append(Chunk(start + 1, end, body, defines=names))
            else:
                chunks.append(_part_of(owner, start, end, body))
    return chunks


def _part_of(owner: _Owner, start: int, end: int, body: str) -> Chunk:
    definition = owner.definition
    is_head = start == definition.start and not definition.is_extension
    defines = (definition.name.rpartition(".")[2],) if is_head else ()
    return Chunk(start + 1, end, body, owner.symbol, definition.doc if is_head else "", defines)


def _owners(found: list[Definition], lines: int) -> list[_Owner | None]:
    """For each line, the innermost definition that gets chunks of its own."""
    owners: list[_Owner | None] = [None] * lines
    for definition in found:
        start, end = definition.start, min(definition.end, lines)
        outer = owners[start] if start < end else None
        if outer and not _opens(outer.definition, definition):
            continue
        symbol = f"{outer.symbol}.{definition.name}" if outer else definition.name
        owners[start:end] = [_Owner(symbol, definition)] * (end - start)
    return owners


def _opens(outer: Definition, inner: Definition) -> bool:
    # A long function is often a module in disguise, as in JavaScript.
    is_long = outer.end - outer.start > LONGEST_CHUNK_LINES
    return (outer.is_container or is_long) and inner.start > outer.start


def _windows(lines: list[str], start: int, end: int, is_whole: bool) -> Iterator[tuple[int, int]]:
    """Spans without blank edges. Those with no word, such as a closing brace, are dropped."""
    size = LONGEST_CHUNK_LINES if is_whole and end - start <= LONGEST_CHUNK_LINES else WINDOW_LINES
    for first in range(start, end, size):
        used = [number for number in range(first, min(first + size, end)) if lines[number].strip()]
        if any(_has_word(lines[number]) for number in used):
            yield used[0], used[-1] + 1


def _has_word(line: str) -> bool:
    return line.strip() != "end" and any(map(str.isalnum, line))
