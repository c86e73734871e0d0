"""Turns bytes into text. This is the only code that works out an encoding."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass

SNIFFED_BYTES = 8192

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_BOMS = (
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
_IN_PAGE = re.compile(rb"<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*[\"']?\s*([\w:.-]+)", re.I)
# Pages that name the first are written in the second, as browsers know.
_WIDER = {
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_ASCII = bytes(range(128))
# Long runs of high bytes, Shift JIS lead bytes, and the holes in Windows-1252.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81-\x83\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class Charset:
    """A file's encoding. Bytes that mean nothing in it become lone surrogates, and so survive."""

    codec: str = "utf-8"
    mark: bytes = b""
    """The byte-order mark."""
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


def _from_bom(data: bytes) -> Charset | None:
    return next((Charset(codec, bom) for bom, codec in _BOMS if data.startswith(bom)), None)


def wide_codec(data: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 codec that a byte-order mark names."""
    charset = _from_bom(data)
    return charset.codec if charset and charset.wide else None


def whole_characters(start: bytes) -> bytes:
    """Return the start of a file, without a last character that was cut in two."""
    decoder = codecs.getincrementaldecoder((_from_bom(start) or Charset()).codec)("ignore")
    decoder.decode(start)
    unfinished, _ = decoder.getstate()
    return start[: len(start) - len(unfinished)]


def looks_binary(data: bytes) -> bool:
    """Return whether there is a NUL character near the start."""
    head = data[:SNIFFED_BYTES]
    charset = _from_bom(head) or Charset()
    return "\0" in head.decode(charset.codec, "ignore")


def detect_charset(data: bytes) -> Charset:
    """Return the encoding in which a project's file is shown and edited."""
    return _unicode(data) or _legacy(data)


def decode_saved(data: bytes) -> str:
    """Decode settings, a prompt, piped input or a page. Lines end in LF.

    What is not Unicode is Windows-1252. The guesses of `detect_charset` are left out: they would
    take `„Gruß“` for damaged UTF-8, because its last two bytes happen to be valid there.
    """
    # PowerShell appends Windows-1252 to a file that it began with the mark of UTF-8.
    data = data.removeprefix(codecs.BOM_UTF8)
    charset = _unicode(data) or Charset("cp1252")
    text = data.removeprefix(charset.mark).decode(charset.codec, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_lines(data: bytes) -> list[str]:
    """Decode JSONL line by line, so that a line that is cut or in another encoding spoils no other.

    Joining files leaves their byte-order marks inside, and these are dropped.
    """
    if wide_codec(data):
        return [line.removeprefix("\ufeff") for line in decode_saved(data).split("\n")]
    return [decode_saved(line) for line in data.splitlines()]


def decode_page(body: bytes, charset: str | None) -> str:
    """Decode a page by its byte-order mark, else by its header, else by its own declaration."""
    declared = match[1].decode() if (match := _IN_PAGE.search(body[:4096])) else ""
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    labels = (charset, "" if "16" in declared else declared)
    for label in () if _from_bom(body) else labels:
        with suppress(LookupError, ValueError):
            if label and (name := codecs.lookup(label).name) != "ascii":
                return body.decode(_WIDER.get(name, name), "replace")
    return decode_saved(body)


def _unicode(data: bytes) -> Charset | None:
    """Return the encoding that a byte-order mark names, or UTF-8 if all of `data` is valid."""
    if marked := _from_bom(data):
        return marked
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return None
    return Charset()


def declared_charset(data: bytes) -> Charset | None:
    """Return the ASCII-compatible encoding that a coding comment, XML prolog or meta tag names."""
    match = _DECLARATION.match(data[:1024])
    if not match:
        return None
    try:
        charset = Charset(codecs.lookup(match[match.lastindex or 0].decode()).name)
        fits = charset.decode(_ASCII) == _ASCII.decode() and _round_trips(charset, _ASCII + data)
    except (LookupError, ValueError):
        return None
    return charset if fits else None


def _legacy(data: bytes) -> Charset:
    if charset := declared_charset(data):
        return charset
    valid = data.decode("utf-8", "ignore")
    stray_bytes = len(data) - len(valid.encode())
    utf8_characters = len(valid) - len(valid.encode("ascii", "ignore"))
    if utf8_characters >= stray_bytes:
        return Charset()
    return Charset("cp1252", known=not _NOT_WESTERN.search(data))


def _round_trips(charset: Charset, data: bytes) -> bool:
    return charset.encode(charset.decode(data)) == data
