"""`threads list|show|fork|delete`."""

import asyncio
import sys
from dataclasses import asdict, replace
from typing import Annotated

import typer
from typer import Argument, Option

from graphcoder.cli.flags import Format, OutputDir, OutputFormat, folder
from graphcoder.cli.output import print_json, say
from graphcoder.storage import catalog

app = typer.Typer(help="List, show, fork and delete threads.", no_args_is_help=True)

ThreadId = Annotated[
    str | None,
    Argument(help="An ID or its start. Default: this folder's latest thread.", metavar="[ID]"),
]


@app.command("list")
def list_threads(
    here: Annotated[bool, Option("--here", help="Only this folder's threads.")] = False,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
) -> None:
    """List threads, latest first."""
    cards = catalog.cards(folder(output_dir) if here or output_dir else None)
    cards = [replace(card, status=_true_status(card.id, card.status)) for card in cards]
    if output_format == OutputFormat.JSON:
        print_json([asdict(card) for card in cards])
    elif output_format == OutputFormat.STREAM_JSON:
        for card in cards:
            print_json(asdict(card))
    elif cards:
        from graphcoder.ui.threads import print_list

        print_list(cards, sys.stdout)
    else:
        say("There are no threads yet.")


@app.command()
def show(
    thread: ThreadId = None,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
    verbose: Annotated[bool, Option("--verbose", help="Show results in full.")] = False,
) -> None:
    """Show a thread's whole conversation."""
    from graphcoder.threads.opening import read_state
    from graphcoder.threads.showing import describe
    from graphcoder.ui.threads import print_thread

    found = catalog.find(thread, folder(output_dir))
    description = describe(found, asyncio.run(read_state(found)))
    description["status"] = _true_status(found, description["status"])
    if output_format == OutputFormat.TEXT:
        print_thread(description, sys.stdout, verbose=verbose)
    else:
        print_json(description)


@app.command()
def fork(
    thread: ThreadId = None,
    turn: Annotated[
        int | None, Option(help="The last turn to keep. Default: the latest.", min=1, metavar="N")
    ] = None,
    name: Annotated[str | None, Option(help="The new thread's ID.", metavar="ID")] = None,
    output_dir: OutputDir = None,
) -> None:
    """Branch a thread's conversation, and print the new ID. No file changes."""
    from graphcoder.threads import forking

    found = catalog.find(thread, folder(output_dir))
    new = catalog.new_id() if name is None else name
    asyncio.run(forking.fork(found, new, turn))
    say(new)


@app.command()
def delete(thread: ThreadId = None, output_dir: OutputDir = None) -> None:
    """Delete a thread and its snapshots. The project's files stay as they are."""
    from graphcoder.threads import deleting

    found = catalog.find(thread, folder(output_dir))
    asyncio.run(deleting.delete(found))
    say(f"Deleted thread {found}.")


def _true_status(thread: str, stored: str) -> str:
    """A process that was killed had no chance to say so."""
    return "interrupted" if stored == "running" and not catalog.is_busy(thread) else stored
