"""Asks the person at the terminal about a call."""

import asyncio
import os
import sys
import termios

from graphcoder.events import ApprovalNeeded
from graphcoder.graph.answers import Answer

_QUESTION = "Run it? [Y]es, [n]o and stop, or no with a [m]essage: "


async def ask_at_terminal(question: ApprovalNeeded) -> Answer:
    # Keys pressed before the question was shown are no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        line = await _read_line(_QUESTION)
        key = "n" if line is None else line.lower()
        if key in ("", "y", "yes"):
            return Answer("approve")
        if key in ("n", "no"):
            return Answer("stop")
        if key == "m":
            return Answer("deny", await _read_line("Message: ") or "")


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
