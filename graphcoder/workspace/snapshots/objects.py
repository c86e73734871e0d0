"""What a snapshot can say about a path."""

import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from graphcoder.errors import GraphcoderError
from graphcoder.workspace.snapshots import packs

FILE = 0o100000
PERMISSIONS = 0o777
SYMLINK = 0o120000
TREE = 0o40000
# Git's mode for a submodule, whose ID it never looks up.
MARKER = 0o160000


class Entry(NamedTuple):
    mode: int
    """FILE with all its permission bits, or SYMLINK, whose content is its target."""
    blob: str


# Markers stand for what is there but not stored. Without them, a file that became covered would
# look newly created, and undo would delete it.
IGNORED = Entry(MARKER, "01" * 20)
"""A folder that is left out by a rule. Its coming and going are worth naming."""
UNSEEN = Entry(MARKER, "02" * 20)
"""A cache, or a place that was not looked at."""
ABSENT = Entry(MARKER, "03" * 20)
"""How a tree says that a path was looked at and held no file."""

_UNSTORED_PREFIX = "ff"


def unstored(version: object) -> Entry:
    """The marker of a file that is too large or unreadable. It changes along with `version`."""
    digest = hashlib.sha256(repr(version).encode()).hexdigest()
    return Entry(MARKER, (_UNSTORED_PREFIX + digest)[:40])


def ignored_file(version: object) -> Entry:
    """Like IGNORED, but it changes along with `version`, so that an edit can be named too."""
    return Entry(MARKER, IGNORED.blob[:2] + unstored(version).blob[2:])


def is_ignored(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER and entry.blob[:2] == IGNORED.blob[:2]


def is_unstored(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER and entry.blob.startswith(_UNSTORED_PREFIX)


def is_marker(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == MARKER


def as_file(entry: Entry | None) -> Entry | None:
    """A folder is no file."""
    return None if entry is None or entry.mode == TREE else entry


PACKED_FROM = 32
_PACK_BYTES = 8 * 1024 * 1024
_ID = re.compile("[0-9a-f]{40}")
_TREE_ROW = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)


class Objects:
    """Lives for one operation, and remembers the trees that it has read."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._trees: dict[str, dict[bytes, Entry]] = {}
        self._gathered: dict[str, packs.Object] | None = None
        self._gathered_bytes = 0

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """What is written in this block is stored only once it has ended without an error."""
        self._gathered = {}
        try:
            yield
            self._flush(self._gathered)
        finally:
            self._gathered = None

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
        return self._read(object_id)[1]

    def read_tree(self, object_id: str) -> Mapping[bytes, Entry]:
        if object_id not in self._trees:
            self._trees[object_id] = self.read_tree_once(object_id)
        return self._trees[object_id]

    def read_tree_once(self, object_id: str) -> dict[bytes, Entry]:
        """Without remembering it."""
        return {
            name: Entry(int(mode, 8), raw_id.hex())
            for mode, name, raw_id in _TREE_ROW.findall(self.read(object_id))
        }

    def children(self, entry: Entry | None) -> Mapping[bytes, Entry]:
        return self.read_tree(entry.blob) if entry and entry.mode == TREE else {}

    def keep_only(self, needed: Container[str]) -> None:
        for path in list((self._store / "objects").glob("??/*")):
            if path.parent.name + path.name not in needed:
                path.unlink()
        for pack in self._packs[:]:
            if all(object_id in needed for object_id in pack):
                continue
            kept = {}
            for object_id in filter(needed.__contains__, pack):
                with suppress(GraphcoderError):
                    kept[object_id] = self._read(object_id)
            # A power cut must not cost other threads what has long been on the disk.
            _sync(self._flush(kept))
            self._packs.remove(pack)
            pack.path.with_suffix(".idx").unlink()
        whole = {pack.path.stem for pack in self._packs}
        for path in list((self._store / "objects/pack").glob("*")):
            if path.stem not in whole:
                path.unlink()

    @cached_property
    def _folders(self) -> set[str]:
        """Those that loose objects lie in. It spares a new store a look for each of its files."""
        return set(os.listdir(self._store / "objects"))  # noqa: PTH208

    @cached_property
    def _packs(self) -> list[packs.Pack]:
        return packs.packs_in(self._store / "objects/pack")

    def _each_pack(self) -> Iterator[packs.Pack]:
        """Last come those that others have written since this operation began."""
        yield from self._packs
        known = {pack.path for pack in self._packs}
        new = [p for p in packs.packs_in(self._store / "objects/pack") if p.path not in known]
        self._packs.extend(new)
        yield from new

    def _read(self, object_id: str) -> packs.Object:
        with suppress(FileNotFoundError, zlib.error):
            data = zlib.decompress(self._path(object_id).read_bytes())
            if _digest(data) == object_id:
                return data.partition(b" ")[0], data.partition(b"\0")[2]
        for pack in self._each_pack():
            with suppress(FileNotFoundError, LookupError, zlib.error):
                if _digest(_framed(*(found := pack.read(object_id)))) == object_id:
                    return found
        raise self._lost(object_id)

    def _write(self, kind: bytes, content: bytes) -> str:
        object_id = _digest(_framed(kind, content))
        if self._has(object_id):
            return object_id
        if self._gathered is None:
            self._flush({object_id: (kind, content)})
            return object_id
        self._gathered[object_id] = (kind, content)
        self._gathered_bytes += len(content)
        if self._gathered_bytes > _PACK_BYTES:
            self._flush(self._gathered)
            self._gathered, self._gathered_bytes = {}, 0
        return object_id

    def _has(self, object_id: str) -> bool:
        with suppress(FileNotFoundError):
            # A power cut can leave an empty file under the right name.
            if object_id[:2] in self._folders and self._path(object_id).stat().st_size:
                return True
        return any(object_id in pack for pack in self._packs)

    def _flush(self, objects: Mapping[str, packs.Object]) -> list[Path]:
        """Returns the files that it wrote."""
        if len(objects) < PACKED_FROM:
            for object_id, each in objects.items():
                write_whole(self._store, self._path(object_id), packs.deflated(_framed(*each)))
                self._folders.add(object_id[:2])
            return [self._path(object_id) for object_id in objects]
        name, pack, index = packs.encode(objects)
        path = self._store / f"objects/pack/{name}.pack"
        write_whole(self._store, path, pack)
        write_whole(self._store, path.with_suffix(".idx"), index)
        if all(known.path != path for known in self._packs):
            self._packs.append(packs.Pack(path, index))
        return [path, path.with_suffix(".idx")]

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


def _sync(files: list[Path]) -> None:
    for path in {each for file in files for each in (file, file.parent, file.parent.parent)}:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _framed(kind: bytes, content: bytes) -> bytes:
    return b"%s %d\0%s" % (kind, len(content), content)


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()
