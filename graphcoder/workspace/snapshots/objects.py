"""Blobs and trees, as git's loose objects."""

import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from graphcoder.errors import GraphcoderError
from graphcoder.workspace.snapshots.entries import TREE, Entry

_ID = re.compile("[0-9a-f]{40}")
_TREE_ROW = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)


class Objects:
    """Lives for one operation, and remembers the trees that it has read."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._trees: dict[str, dict[bytes, Entry]] = {}

    def write_blob(self, content: bytes) -> str:
        return self._write(b"blob", content)

    def write_tree(self, entries: Mapping[bytes, Entry]) -> Entry:
        names = sorted(entries, key=lambda name: name + b"/" * (entries[name].mode == TREE))
        rows = (
            b"%o %s\0%s" % (entries[name].mode, name, bytes.fromhex(entries[name].blob))
            for name in names
        )
        return Entry(TREE, self._write(b"tree", b"".join(rows)))

    def read(self, object_id: str) -> bytes:
        try:
            data = zlib.decompress(self._path(object_id).read_bytes())
        except (FileNotFoundError, zlib.error) as error:
            raise self._lost(object_id) from error
        if _digest(data) != object_id:
            raise self._lost(object_id)
        return data.partition(b"\0")[2]

    def read_tree(self, object_id: str) -> Mapping[bytes, Entry]:
        if object_id not in self._trees:
            self._trees[object_id] = {
                name: Entry(int(mode, 8), raw_id.hex())
                for mode, name, raw_id in _TREE_ROW.findall(self.read(object_id))
            }
        return self._trees[object_id]

    def children(self, entry: Entry | None) -> Mapping[bytes, Entry]:
        return self.read_tree(entry.blob) if entry and entry.mode == TREE else {}

    def stored(self) -> Iterator[tuple[str, Path]]:
        for path in (self._store / "objects").glob("??/*"):
            yield path.parent.name + path.name, path

    def _write(self, kind: bytes, content: bytes) -> str:
        data = b"%s %d\0%s" % (kind, len(content), content)
        object_id = _digest(data)
        path = self._path(object_id)
        try:
            # A power cut can leave an empty file under the right name.
            if path.stat().st_size:
                return object_id
        except FileNotFoundError:
            pass
        write_whole(self._store, path, zlib.compress(data, 1))
        return object_id

    def _path(self, object_id: str) -> Path:
        if not _ID.fullmatch(object_id):
            raise self._lost(object_id)
        return self._store / f"objects/{object_id[:2]}/{object_id[2:]}"

    def _lost(self, object_id: str) -> GraphcoderError:
        return GraphcoderError(
            f"Snapshot data {object_id[:12]!r} is missing or damaged in {self._store}.",
            "Your files are untouched, but that change cannot be shown. Start a new turn.",
        )


def write_whole(store: Path, path: Path, data: bytes) -> None:
    """Write a file of the store, so that it is either complete or not there."""
    scratch = store / f"tmp/{secrets.token_hex(8)}"
    try:
        with open(scratch, "xb", opener=_owner_only) as file:
            file.write(data)
        try:
            scratch.replace(path)
        except FileNotFoundError:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            scratch.replace(path)
    except OSError:
        scratch.unlink(missing_ok=True)
        raise


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()
