"""Reads what was piped in, without ever waiting long for a pipe that stays silent."""

import os
import select
import sys

from graphcoder.cli.output import warn
from graphcoder.errors import UsageError
from graphcoder.storage.images import inert
from graphcoder.text import decode_saved

FIRST_WAIT_SECONDS = 3
SILENCE_SECONDS = 60
MAX_BYTES = 2_000_000


def piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data = bytearray()
    while len(data) <= MAX_BYTES:
        seconds = SILENCE_SECONDS if data else FIRST_WAIT_SECONDS
        if not select.select([sys.stdin], [], [], seconds)[0]:
            outcome = "using what came" if data else "going on without it"
            warn(f"Piped input was silent for {seconds} s: {outcome}.")
            break
        try:
            chunk = os.read(sys.stdin.fileno(), 65536)
        except OSError:  # nohup leaves stdin open for writing only.
            break
        if not chunk:
            break
        data += chunk
    else:
        raise UsageError("The piped input is over 2 MB.", "Save it to a file, and name the file.")
    return inert(decode_saved(bytes(data)).replace("\0", "").strip("\n"))
