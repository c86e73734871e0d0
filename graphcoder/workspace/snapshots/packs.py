"""Many objects in one file, in git's pack format without deltas.

A first snapshot would otherwise spend most of its time on creating a file for each.
"""

import bisect
import hashlib
import itertools
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

Object = tuple[bytes, bytes]
"""The kind and the content."""

_KINDS = {b"tree": 2, b"blob": 3}
_NAMES = {number: kind for kind, number in _KINDS.items()}
_INDEX_HEAD = b"\xfftOc\0\0\0\2"
_IDS_AT = len(_INDEX_HEAD) + 256 * 4
_ID_BYTES = 20
_ROW_BYTES = _ID_BYTES + 4 + 4
_SMALL_BYTES = 4096
_CHUNK = 16_384


def encode(objects: Mapping[str, Object]) -> tuple[str, bytes, bytes]:
    """The pack's name, the pack and its index."""
    ids = sorted(objects)
    rows = [_row(*objects[object_id]) for object_id in ids]
    head = b"PACK" + struct.pack(">II", 2, len(ids))
    pack = _sealed(b"".join([head, *rows]))
    by_first_byte = Counter(int(object_id[:2], 16) for object_id in ids)
    fan_out = itertools.accumulate(by_first_byte[byte] for byte in range(256))
    offsets = itertools.accumulate(map(len, rows[:-1]), initial=len(head))
    numbers = struct.pack(f">{2 * len(ids)}I", *map(zlib.crc32, rows), *offsets)
    table = struct.pack(">256I", *fan_out) + bytes.fromhex("".join(ids)) + numbers
    index = _sealed(_INDEX_HEAD + table + pack[-_ID_BYTES:])
    return f"pack-{pack[-_ID_BYTES:].hex()}", pack, index


class Pack:
    def __init__(self, path: Path, index: bytes) -> None:
        self.path = path
        self._index = index
        self._count = (len(index) - _IDS_AT - 2 * _ID_BYTES) // _ROW_BYTES

    def __contains__(self, object_id: str) -> bool:
        return self._number(object_id) is not None

    def __iter__(self) -> Iterator[str]:
        return (self._id(number).hex() for number in range(self._count))

    def read(self, object_id: str) -> Object:
        """Raises LookupError or zlib.error if it is missing or damaged."""
        if (number := self._number(object_id)) is None:
            raise LookupError(object_id)
        offsets_at = _IDS_AT + self._count * (_ID_BYTES + 4)
        with self.path.open("rb") as file:
            file.seek(struct.unpack_from(">I", self._index, offsets_at + 4 * number)[0])
            first = byte = file.read(1)[0]
            while byte & 0x80:
                byte = file.read(1)[0]
            stream, pieces = zlib.decompressobj(), []
            while not stream.eof and (chunk := file.read(_CHUNK)):
                pieces.append(stream.decompress(chunk))
        return _NAMES[first >> 4 & 7], b"".join(pieces)

    def _id(self, number: int) -> bytes:
        start = _IDS_AT + number * _ID_BYTES
        return self._index[start : start + _ID_BYTES]

    def _number(self, object_id: str) -> int | None:
        wanted = bytes.fromhex(object_id)
        number = bisect.bisect_left(range(self._count), wanted, key=self._id)
        return number if number < self._count and self._id(number) == wanted else None


def packs_in(folder: Path) -> list[Pack]:
    """Without those that a kill or a power cut has left incomplete."""
    found = []
    for index in folder.glob("*.idx"):
        path = index.with_suffix(".pack")
        try:
            stamps = tuple((s.st_size, s.st_mtime_ns) for s in (index.stat(), path.stat()))
            found.append(_load(path, stamps))
        except FileNotFoundError:
            continue
    return [pack for pack in found if pack is not None]


@lru_cache(maxsize=256)
def _load(path: Path, stamps: tuple[tuple[int, int], ...]) -> Pack | None:
    index = path.with_suffix(".idx").read_bytes()
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _ID_BYTES, 0))
        is_whole = file.read() == index[-2 * _ID_BYTES : -_ID_BYTES]
    return Pack(path, index) if is_whole and _sealed(index[:-_ID_BYTES]) == index else None


def deflated(data: bytes) -> bytes:
    """For a small file, clearing zlib's usual 256 KB of tables would take longer than the rest."""
    if len(data) > _SMALL_BYTES:
        return zlib.compress(data, 1)
    stream = zlib.compressobj(1, wbits=12, memLevel=4)
    return stream.compress(data) + stream.flush()


def _row(kind: bytes, content: bytes) -> bytes:
    head, size = [_KINDS[kind] << 4 | len(content) & 15], len(content) >> 4
    while size:
        head[-1] |= 0x80
        head.append(size & 0x7F)
        size >>= 7
    return bytes(head) + deflated(content)


def _sealed(data: bytes) -> bytes:
    return data + hashlib.sha1(data, usedforsecurity=False).digest()
