"""`diff`, `undo` and `redo`."""

import asyncio
import sys
from typing import Annotated

from typer import Option

from graphcoder.cli.flags import OutputDir, folder, with_store
from graphcoder.cli.output import say, warn
from graphcoder.cli.threads import ThreadId
from graphcoder.errors import UsageError
from graphcoder.storage.store import ThreadStore, find_thread

Force = Annotated[bool, Option("--force", help="Overwrite conflicting edits. Can be taken back.")]


@with_store
def diff(
    store: ThreadStore,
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
    from graphcoder.threads import turns
    from graphcoder.ui.render import diff_text
    from graphcoder.ui.screen import plain_console

    if attempt and every:
        raise UsageError("An attempt belongs to one turn.", "Give --attempt or --all, not both.")
    found = find_thread(store, thread, folder(output_dir))
    shown = asyncio.run(turns.diff(store, found, turn=turn, every=every, attempt=attempt))
    if shown.notice:
        warn(shown.notice)
    if not (text := shown.text):
        warn("No changes in this turn. Try --all." if shown.has_earlier_turns else "No changes.")
    elif sys.stdout.isatty():
        plain_console(sys.stdout).print(diff_text(text), soft_wrap=True)
    else:
        # Byte for byte, so that it applies as a patch.
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


@with_store
def undo(
    store: ThreadStore,
    thread: ThreadId = None,
    files_only: Annotated[
        bool, Option("--files-only", help="Keep the conversation, and tell the model.")
    ] = False,
    force: Force = False,
    output_dir: OutputDir = None,
) -> None:
    """Take back the last turn: its file changes and its conversation. Your own edits stay."""
    from graphcoder.threads import undo as thread_undo
    from graphcoder.ui.threads import undo_summary

    found = find_thread(store, thread, folder(output_dir))
    say(
        undo_summary(
            asyncio.run(thread_undo.undo(store, found, files_only=files_only, force=force))
        )
    )


@with_store
def redo(
    store: ThreadStore, thread: ThreadId = None, force: Force = False, output_dir: OutputDir = None
) -> None:
    """Take back the last undo."""
    from graphcoder.threads import undo as thread_undo
    from graphcoder.ui.threads import undo_summary

    found = find_thread(store, thread, folder(output_dir))
    say(undo_summary(asyncio.run(thread_undo.redo(store, found, force=force))))
