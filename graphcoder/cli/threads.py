"""`threads list|show|export|import|fork|delete`."""

import asyncio
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphcoder.cli.flags import Format, OutputDir, existing_folder, folder, with_store
from graphcoder.cli.output import OutputFormat, print_json, say, warn
from graphcoder.errors import ActionError, UsageError
from graphcoder.storage.store import ThreadStore, find_thread, is_transcript_path, new_id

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
    store: ThreadStore,
    here: Annotated[bool, Option("--here", help="Only this folder's threads.")] = False,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
) -> None:
    """List threads, latest first."""
    cards = store.cards(folder(output_dir) if here or output_dir else None)
    cards = [replace(card, status=_true_status(store, card.id, card.status)) for card in cards]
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
    store: ThreadStore,
    thread: ThreadId = None,
    output_dir: OutputDir = None,
    output_format: Format = OutputFormat.TEXT,
    verbose: Annotated[bool, Option("--verbose", help="Show results in full.")] = False,
) -> None:
    """Show a thread's whole conversation."""
    from graphcoder.threads.description import describe
    from graphcoder.ui.threads import print_thread

    found = find_thread(store, thread, folder(output_dir))
    description = asyncio.run(describe(store, found))
    description["status"] = _true_status(store, found, description["status"])
    if output_format == OutputFormat.TEXT:
        print_thread(description, sys.stdout, verbose=verbose)
    else:
        print_json(description)


@app.command()
@with_store
def export(
    store: ThreadStore,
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
    from graphcoder.threads.description import as_markdown, describe
    from graphcoder.threads.transcript import export_jsonl
    from graphcoder.workspace.files import write_bytes

    found = find_thread(store, thread, folder(output_dir))
    is_document = output is not None and output.suffix.lower() in (".md", ".markdown")
    if form == ExportFormat.MARKDOWN or (form is None and is_document):
        text = as_markdown(asyncio.run(describe(store, found)))
    else:
        text, notices = asyncio.run(export_jsonl(store, found))
        for notice in notices:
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
    store: ThreadStore,
    file: Annotated[
        Path, Argument(help="JSONL of graphcoder, Claude Code or Mini-Agent.", metavar="FILE")
    ],
    name: Annotated[str | None, Option(help="The new thread's ID.", metavar="ID")] = None,
    output_dir: OutputDir = None,
) -> None:
    """Make a thread of a transcript, and print its ID. Nothing in it runs."""
    say(_imported(store, file, new_id() if name is None else name, existing_folder(output_dir)))


def thread_to_resume(store: ThreadStore, name: str | None, output_dir: Path | None) -> str:
    """Return the thread that an ID names, or a new one that is made of a transcript."""
    if name is not None and is_transcript_path(store, name):
        return _imported(store, Path(name), new_id(), folder(output_dir))
    return find_thread(store, name, folder(output_dir))


def _imported(store: ThreadStore, file: Path, thread: str, root: Path) -> str:
    from graphcoder.threads.transcript import import_file

    warn(str(asyncio.run(import_file(store, file, thread, root))))
    return thread


@app.command()
@with_store
def fork(
    store: ThreadStore,
    thread: ThreadId = None,
    turn: Annotated[
        int | None, Option(help="The last turn to keep. Default: the latest.", min=1, metavar="N")
    ] = None,
    name: Annotated[str | None, Option(help="The new thread's ID.", metavar="ID")] = None,
    output_dir: OutputDir = None,
) -> None:
    """Branch a thread's conversation, and print the new ID. No file changes."""
    from graphcoder.threads import lifecycle

    found = find_thread(store, thread, folder(output_dir))
    new = new_id() if name is None else name
    asyncio.run(lifecycle.fork(store, found, new, turn))
    say(new)


@app.command()
@with_store
def delete(store: ThreadStore, thread: ThreadId = None, output_dir: OutputDir = None) -> None:
    """Delete a thread and its snapshots. The project's files stay as they are."""
    from graphcoder.threads import lifecycle

    found = find_thread(store, thread, folder(output_dir))
    asyncio.run(lifecycle.delete(store, found))
    say(f"Deleted thread {found}.")


def _true_status(store: ThreadStore, thread: str, stored: str) -> str:
    """Correct the status of a thread whose process was killed, and had no chance to say so."""
    return "interrupted" if stored == "running" and not store.is_busy(thread) else stored
