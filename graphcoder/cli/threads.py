"""`threads list|show|export|import|fork|delete`."""

import asyncio
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphcoder.cli.flags import Format, OutputDir, OutputFormat, existing_folder, folder
from graphcoder.cli.output import print_json, say, warn
from graphcoder.cli.stores import with_store
from graphcoder.errors import ActionError, UsageError
from graphcoder.storage import catalog

app = typer.Typer(help="List, show, export, import, fork and delete threads.", no_args_is_help=True)

ThreadId = Annotated[
    str | None,
    Argument(help="An ID or its start. Default: this folder's latest thread.", metavar="[ID]"),
]


class ExportFormat(StrEnum):
    JSONL = "jsonl"
    MARKDOWN = "markdown"


@app.command("list")
@with_store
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
@with_store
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
@with_store
def export(
    thread: ThreadId = None,
    form: Annotated[
        ExportFormat | None,
        Option("--format", help="Default: markdown for a file that ends in .md, otherwise jsonl."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Default: standard output.", metavar="FILE")
    ] = None,
    output_dir: OutputDir = None,
) -> None:
    """Write a thread's conversation as a Claude Code transcript, or as Markdown."""
    from graphcoder.graph.starting.arriving import missing_images
    from graphcoder.threads.opening import read_state
    from graphcoder.threads.showing import as_markdown, describe
    from graphcoder.threads.transcripts.exporting import as_jsonl
    from graphcoder.workspace.files import write_bytes

    found = catalog.find(thread, folder(output_dir))
    state = asyncio.run(read_state(found))
    is_document = output is not None and output.suffix.lower() in (".md", ".markdown")
    if form == ExportFormat.MARKDOWN or (form is None and is_document):
        text = as_markdown(describe(found, state))
    else:
        text = as_jsonl(found, state)
        for notice in missing_images(state, found):
            warn(notice)
    if output is None:
        say(text.removesuffix("\n"))
        return
    try:
        write_bytes(output.expanduser().resolve(), text.encode())
    except ActionError as error:
        raise UsageError(str(error), "Name another file with --output.") from error
    warn(f"Exported thread {found} to {output}.")


@app.command("import")
@with_store
def import_transcript(
    file: Annotated[
        Path, Argument(help="JSONL of graphcoder, Claude Code or Mini-Agent.", metavar="FILE")
    ],
    name: Annotated[str | None, Option(help="The new thread's ID.", metavar="ID")] = None,
    output_dir: OutputDir = None,
) -> None:
    """Make a thread of a transcript, and print its ID. Nothing in it runs."""
    say(_imported(file, catalog.new_id() if name is None else name, existing_folder(output_dir)))


def to_resume(name: str | None, output_dir: Path | None) -> str:
    """The thread that an ID names, or a new one that is made of a transcript."""
    if name is not None and catalog.names_transcript(name):
        return _imported(Path(name), catalog.new_id(), folder(output_dir))
    return catalog.find(name, folder(output_dir))


def _imported(file: Path, thread: str, root: Path) -> str:
    from graphcoder.threads.transcripts.importing import import_file

    warn(str(asyncio.run(import_file(file, thread, root))))
    return thread


@app.command()
@with_store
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
@with_store
def delete(thread: ThreadId = None, output_dir: OutputDir = None) -> None:
    """Delete a thread and its snapshots. The project's files stay as they are."""
    from graphcoder.threads import deleting

    found = catalog.find(thread, folder(output_dir))
    asyncio.run(deleting.delete(found))
    say(f"Deleted thread {found}.")


def _true_status(thread: str, stored: str) -> str:
    """A process that was killed had no chance to say so."""
    return "interrupted" if stored == "running" and not catalog.is_busy(thread) else stored
