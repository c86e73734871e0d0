"""`diff`, `undo` and `redo`."""

import asyncio
import sys
from typing import Annotated

from typer import Option

from graphcoder.cli.flags import OutputDir, folder
from graphcoder.cli.output import say, warn
from graphcoder.cli.stores import with_store
from graphcoder.cli.threads import ThreadId
from graphcoder.errors import UsageError
from graphcoder.storage import catalog

Force = Annotated[bool, Option("--force", help="Overwrite conflicting edits. Can be taken back.")]


@with_store
def diff(
    thread: ThreadId = None,
    turn: Annotated[
        int | None, Option(help="Which turn. Default: the latest.", min=1, metavar="N")
    ] = None,
    every: Annotated[bool, Option("--all", help="All turns up to that one, together.")] = False,
    attempt: Annotated[
        int | None, Option(help="What this attempt at the turn did.", min=1, metavar="K")
    ] = None,
    output_dir: OutputDir = None,
) -> None:
    """Show what a turn changed."""
    from graphcoder.threads.attempts import attempt_diff
    from graphcoder.threads.elsewhere import not_shown
    from graphcoder.threads.opening import recovered_state
    from graphcoder.threads.turn_files import checked_turn, diff_of
    from graphcoder.ui.pieces import diff_text
    from graphcoder.ui.screen import plain_console

    if attempt and every:
        raise UsageError("An attempt belongs to one turn.", "Give --attempt or --all, not both.")
    found = catalog.find(thread, folder(output_dir))
    state = asyncio.run(recovered_state(found))
    last = checked_turn(state, turn) if turn or attempt or state.get("turn") else 0
    numbers = range(1 if every else max(last, 1), last + 1)
    text = attempt_diff(state, found, last, attempt) if attempt else diff_of(state, found, numbers)
    if notice := not_shown(state, numbers):
        warn(notice)
    if not text:
        warn(
            "No changes." if every or attempt or last < 2 else "No changes in this turn. Try --all."
        )
    elif sys.stdout.isatty():
        plain_console(sys.stdout).print(diff_text(text), soft_wrap=True)
    else:
        # Byte for byte, so that it applies as a patch.
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


@with_store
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


@with_store
def redo(thread: ThreadId = None, force: Force = False, output_dir: OutputDir = None) -> None:
    """Take back the last undo."""
    from graphcoder.threads import undo as undoing
    from graphcoder.ui.undo import described

    found = catalog.find(thread, folder(output_dir))
    say(described(asyncio.run(undoing.redo(found, force=force)), "Redid"))
