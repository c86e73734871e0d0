"""Works out how a file's text is encoded, such that encoding it again gives the same bytes."""

import codecs
import re
from dataclasses import dataclass

SNIFFED_BYTES = 8192

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_DECLARATION = re.compile(
    rb"(?:[^\r\n]*(?:\r\n?|\n))??[ \t]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
    rb"|<\?xml[^>]*?encoding=[\"']([-\w.]+)"
    rb"|\s*<(?s:.*?)(?i:<meta[^>]*?charset=)[\"']?([-\w.]+)"
)
_ASCII = bytes(range(128))
# Long runs of high bytes, Shift JIS lead bytes, and the holes in Windows-1252.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81-\x83\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class Charset:
    """Bytes that mean nothing in `codec` are decoded as lone surrogates, and so survive."""

    codec: str = "utf-8"
    mark: bytes = b""
    known: bool = True
    """False if `codec` merely gives each byte a character, and the true encoding is another."""

    @property
    def wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    def decode(self, data: bytes) -> str:
        return data.removeprefix(self.mark).decode(self.codec, self._errors)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self._errors)

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.wide else "surrogateescape"


def looks_binary(data: bytes) -> bool:
    """Whether there is a NUL character near the start."""
    head = data[:SNIFFED_BYTES]
    charset = _marked(head) or Charset()
    return "\0" in head.decode(charset.codec, "ignore")


def detect(data: bytes) -> Charset:
    if marked := _marked(data):
        return marked
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return _legacy(data)
    return Charset()


def declared(data: bytes) -> Charset | None:
    """The ASCII-compatible encoding named by a coding comment, XML prolog or HTML meta tag."""
    match = _DECLARATION.match(data[:1024])
    if not match:
        return None
    try:
        charset = Charset(codecs.lookup(match[match.lastindex or 0].decode()).name)
        fits = charset.decode(_ASCII) == _ASCII.decode() and _round_trips(charset, _ASCII + data)
    except (LookupError, ValueError):
        return None
    return charset if fits else None


def whole_characters(start: bytes) -> bytes:
    """The start of a file, without a last character that was cut in two."""
    decoder = codecs.getincrementaldecoder((_marked(start) or Charset()).codec)("ignore")
    decoder.decode(start)
    unfinished, _ = decoder.getstate()
    return start[: len(start) - len(unfinished)]


def _marked(data: bytes) -> Charset | None:
    return next((Charset(codec, mark) for mark, codec in _MARKS if data.startswith(mark)), None)


def _legacy(data: bytes) -> Charset:
    if charset := declared(data):
        return charset
    valid = data.decode("utf-8", "ignore")
    stray_bytes = len(data) - len(valid.encode())
    utf8_characters = len(valid) - len(valid.encode("ascii", "ignore"))
    if utf8_characters >= stray_bytes:
        return Charset()
    return Charset("cp1252", known=not _NOT_WESTERN.search(data))


def _round_trips(charset: Charset, data: bytes) -> bool:
    return charset.encode(charset.decode(data)) == data
