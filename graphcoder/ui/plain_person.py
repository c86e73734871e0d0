"""Questions at the terminal of a one-shot run, which reads whole lines."""

import asyncio
import os
import sys
import termios

from graphcoder.ui import external
from graphcoder.ui.safe import visible


class PlainPerson:
    async def key(self, question: str, help: str, keys: str) -> str:
        # Keys pressed before the question was shown are no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(visible(help), file=sys.stderr)
        while (line := await _read_line(f"{question} ")) is not None:
            key = {"": keys[0], "yes": "y", "no": "n"}.get(line.lower(), line.lower())
            if key in list(keys):
                return key
        return "n"

    async def line(self, label: str, text: str = "") -> str:
        return await _read_line(f"{label}: ") or text

    async def edit(self, text: str, suffix: str) -> str:
        return await asyncio.to_thread(external.edit, text, suffix)


async def _read_line(prompt: str) -> str | None:
    """None at the end of input. Unlike `input`, it can be cancelled."""
    print(prompt, end="", file=sys.stderr, flush=True)
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    data = os.read(sys.stdin.fileno(), 65536)
    return data.decode(errors="replace").strip() if data else None
