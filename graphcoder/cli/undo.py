"""`diff`, `undo` and `redo`."""

import asyncio
import sys
from typing import Annotated

from typer import Option

from graphcoder.cli.flags import OutputDir, folder
from graphcoder.cli.output import say, warn
from graphcoder.cli.threads import ThreadId
from graphcoder.storage import catalog

Force = Annotated[bool, Option("--force", help="Overwrite conflicting edits. Can be taken back.")]


def diff(
    thread: ThreadId = None,
    turn: Annotated[
        int | None, Option(help="Which turn. Default: the latest.", min=1, metavar="N")
    ] = None,
    every: Annotated[bool, Option("--all", help="All turns up to that one, together.")] = False,
    output_dir: OutputDir = None,
) -> None:
    """Show what a turn changed."""
    from graphcoder.threads.opening import recovered_state
    from graphcoder.threads.turn_files import checked_turn, diff_of
    from graphcoder.ui.pieces import diff_text
    from graphcoder.ui.screen import plain_console

    found = catalog.find(thread, folder(output_dir))
    state = asyncio.run(recovered_state(found))
    last = checked_turn(state, turn) if turn or state.get("turn") else 0
    text = diff_of(state, found, range(1 if every else max(last, 1), last + 1))
    if not text:
        warn("No changes." if every or last < 2 else "No changes in this turn. Try --all.")
    elif sys.stdout.isatty():
        plain_console(sys.stdout).print(diff_text(text), soft_wrap=True)
    else:
        # Byte for byte, so that it applies as a patch.
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


def undo(
    thread: ThreadId = None,
    files_only: Annotated[
        bool, Option("--files-only", help="Keep the conversation, and tell the model.")
    ] = False,
    force: Force = False,
    output_dir: OutputDir = None,
) -> None:
    """Take back the last turn: its file changes and its conversation. Your own edits stay."""
    from graphcoder.threads import undo as undoing
    from graphcoder.ui.undo import described

    found = catalog.find(thread, folder(output_dir))
    say(described(asyncio.run(undoing.undo(found, files_only=files_only, force=force)), "Undid"))


def redo(thread: ThreadId = None, force: Force = False, output_dir: OutputDir = None) -> None:
    """Take back the last undo."""
    from graphcoder.threads import undo as undoing
    from graphcoder.ui.undo import described

    found = catalog.find(thread, folder(output_dir))
    say(described(asyncio.run(undoing.redo(found, force=force)), "Redid"))
