"""Keeps outside text from controlling the terminal."""

import re

# Control codes but tab and newline, marks that reorder or hide text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """Write each such character as its escape, so that what is shown is what is there."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def readable(text: str) -> str:
    """Like `visible`, for prose and output, where CRLF is just a line end."""
    return visible(text.replace("\r\n", "\n"))
