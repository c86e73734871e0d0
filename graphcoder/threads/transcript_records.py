"""Finds the records of a transcript's current conversation, in order."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphcoder.encoding import decode_lines
from graphcoder.errors import UsageError
from graphcoder.graph.history import clean_data
from graphcoder.graph.transcript import Record

MAX_BYTES = 500_000_000
_SPEAKERS = ("user", "assistant")
_LINKS = (*_SPEAKERS, "system", "progress", "attachment")
_MINI_AGENT_SESSION = "default"
_INTEGERS = range(-(2**63), 2**63)


@dataclass(frozen=True)
class Transcript:
    records: list[Record]
    """The records of the user and the assistant."""
    broken: int
    """How many lines could not be read."""


def read_transcript(path: Path) -> Transcript:
    parsed = [_record(line) for line in _lines(path) if line.strip()]
    links = [record for record in parsed if record and record.get("type") in _LINKS]
    # A subagent's own file holds nothing but its side chain.
    main = [r for r in links if not (r.get("isSidechain") or r.get("teamName"))] or links
    wanted = _with_siblings(main, _chain(main))
    spoken = [main[index] for index in sorted(wanted) if main[index]["type"] in _SPEAKERS]
    return Transcript(spoken, parsed.count(None))


def blocks_of(content: Any) -> list[Record]:
    """Return a message's content as blocks. It may be a string, one block, or a list of either."""
    items = content if isinstance(content, list) else [content]
    blocks = ({"type": "text", "text": item} if isinstance(item, str) else item for item in items)
    return [block for block in blocks if isinstance(block, dict)]


def _lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over 500 MB.", "Import only its last lines.")
    return decode_lines(data)


def _record(line: str) -> Record | None:
    try:
        record = clean_data(json.loads(line, parse_int=_integer))
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    message = record.get("message")
    has_content = isinstance(message, dict) and "content" in message
    if record.get("type") in _SPEAKERS:
        return record if has_content else None
    # Other types are metadata, unless they hold something that was said.
    return None if has_content and record.get("type") not in _LINKS else record


def _integer(digits: str) -> int | str:
    """Parse a number, but keep as text one that is over the 64 bits that a checkpoint holds."""
    return number if (number := int(digits)) in _INTEGERS else digits


def _chain(records: list[Record]) -> set[int]:
    """Follow the links from the last thing said to the root. Where they fail, go by the order."""
    places: dict[str, int] = {}
    for place, record in enumerate(records):
        places.setdefault(str(record.get("uuid")), place)
    is_tree = any(record.get("parentUuid") for record in records)
    spoken = (place for place, record in enumerate(records) if record["type"] in _SPEAKERS)
    index, chain = max(spoken, default=-1), set()
    while index >= 0 and index not in chain:
        chain.add(index)
        record = records[index]
        if parent := record.get("parentUuid"):
            index = places.get(str(parent), index - 1)
        elif is_tree and record.get("uuid") and record.get("sessionId") != _MINI_AGENT_SESSION:
            break
        else:
            index -= 1
    return chain


def _with_siblings(records: list[Record], chain: set[int]) -> set[int]:
    """Add parallel calls and their results, which may sit on branches of their own."""
    replies = {_reply_id(records[index]) for index in chain} - {""}
    wanted = chain | {i for i, record in enumerate(records) if _reply_id(record) in replies}
    calls = {call for index in wanted for call in _ids(records[index], "tool_use", "id")}
    calls -= {call for i in wanted for call in _ids(records[i], "tool_result", "tool_use_id")}
    wanted |= {i for i, r in enumerate(records) if calls & _ids(r, "tool_result", "tool_use_id")}
    return _without_repeats(records, wanted)


def _without_repeats(records: list[Record], wanted: set[int]) -> set[int]:
    """Drop the records that a resumed session wrote a second time."""
    seen, kept = set(), set()
    for index in sorted(wanted):
        record = records[index]
        key = (str(record.get("uuid") or index), json.dumps(record.get("message")))
        if key not in seen:
            seen.add(key)
            kept.add(index)
    return kept


def _reply_id(record: Record) -> str:
    return str(record["message"].get("id") or "") if record["type"] == "assistant" else ""


def _ids(record: Record, kind: str, key: str) -> set[str]:
    blocks = blocks_of(record["message"]["content"]) if record["type"] in _SPEAKERS else []
    return {str(block.get(key)) for block in blocks if block.get("type") == kind}
