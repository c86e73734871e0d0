"""Recognises the image formats that models take, and reads an image's size from its header."""

import re
import struct
from collections.abc import Callable

Size = tuple[int, int]

_SIGNATURES = {
    "png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_UNREADABLE = (0, 0)
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_FOURTEEN_BITS = 0x3FFF


def format_of(data: bytes) -> str | None:
    kind = next((kind for kind, start in _SIGNATURES.items() if start.match(data)), None)
    # A text may begin with "GIF89a", but only an image has a null byte too.
    return kind if kind and b"\0" in data else None


def dimensions(kind: str, data: bytes) -> Size:
    """Width and height. They are 0 if the image is damaged or cut off."""
    try:
        return _READERS[kind](data)
    except struct.error:
        return _UNREADABLE


def _png(data: bytes) -> Size:
    is_whole = data[12:16] == b"IHDR" and b"IEND" in data
    return struct.unpack_from(">II", data, 16) if is_whole else _UNREADABLE


def _gif(data: bytes) -> Size:
    return struct.unpack_from("<HH", data, 6) if b"\0;" in data else _UNREADABLE


def _jpeg(data: bytes) -> Size:
    position = 2
    while True:
        lead, segment, length = struct.unpack_from(">BBH", data, position)
        if lead != 0xFF:
            return _UNREADABLE
        if segment in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
            return (width, height) if data.find(b"\xff\xd9", position) > 0 else _UNREADABLE
        # Any number of 0xFF may pad the gap between two segments.
        position += 1 if segment == 0xFF else 2 + length


def _webp(data: bytes) -> Size:
    length, chunk = struct.unpack_from("<I4x4s", data, 4)
    if len(data) < length + 8:
        return _UNREADABLE
    if chunk == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & _FOURTEEN_BITS, height & _FOURTEEN_BITS
    if chunk == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & _FOURTEEN_BITS) + 1, (bits >> 14 & _FOURTEEN_BITS) + 1
    if chunk == b"VP8X":
        width, height = struct.unpack_from("3s3s", data, 24)
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    return _UNREADABLE


_READERS: dict[str, Callable[[bytes], Size]] = {
    "png": _png,
    "jpeg": _jpeg,
    "gif": _gif,
    "webp": _webp,
}
