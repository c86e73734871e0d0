"""Shows the prompt, and loads the rest while the user types."""

import asyncio
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from graphcoder.config.options import Options
from graphcoder.gc_pause import pause_gc
from graphcoder.ui.shell.history import PrivateHistory
from graphcoder.ui.shell.status import Status
from graphcoder.ui.shell.terminal import Terminal


@dataclass(frozen=True, kw_only=True)
class Opening:
    root: Path
    options: Options
    thread: str
    task: str = ""
    verbose: bool = False


async def open_shell(opening: Opening) -> str:
    """Returns the command that resumes the thread, or "" if nothing was said."""
    terminal = Terminal(Status(opening.root, opening.options.model or ""), PrivateHistory())
    terminal.actions.typed += [opening.task] if opening.task else []
    terminal.picture.waiting = terminal.actions.typed.copy
    drawing = asyncio.create_task(terminal.run())
    await asyncio.sleep(0)
    try:
        await asyncio.to_thread(_load)
        from graphcoder.ui.shell.loop import converse

        return await converse(terminal, opening, drawing)
    finally:
        terminal.close()
        await drawing


def _load() -> None:
    with pause_gc(freeze=True):
        import_module("graphcoder.ui.shell.loop")
