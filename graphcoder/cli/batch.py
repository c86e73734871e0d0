"""`batch`."""

import asyncio
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from graphcoder.cli.flags import RunFlags, with_run_flags
from graphcoder.cli.output import (
    EXIT_CODES,
    OutputFormat,
    cancel_on_signals,
    errors_as_results,
    print_json,
    say,
)
from graphcoder.errors import UsageError
from graphcoder.gc_pause import pause_gc

if TYPE_CHECKING:
    from graphcoder.batch.runner import Engine
    from graphcoder.batch.tasks import Task

MOST_JOBS = 256


@with_run_flags
def batch(
    flags: RunFlags,
    file: Annotated[Path, Argument(help="JSONL, a task a line.", show_default=False)],
    output: Annotated[
        Path,
        Option(help="The results. Default: results.jsonl.", metavar="FILE", show_default=False),
    ] = Path("results.jsonl"),
    jobs: Annotated[
        int | None,
        Option(
            "--jobs",
            "-j",
            help="Tasks at a time. Default: 4, or 64 with --server.",
            min=1,
            max=MOST_JOBS,
            metavar="N",
        ),
    ] = None,
    server: Annotated[
        str | None, Option(help="Have this server's workers do the tasks.", metavar="URL")
    ] = None,
) -> None:
    """Run a file of tasks, each in a checkout of its own, and collect their patches.

    A rerun skips what is finished, and resumes what is not.
    """
    with errors_as_results(flags.output_format):
        if flags.interactive:
            raise UsageError("A batch asks nobody.", "Leave out --interactive.")
        from graphcoder.batch.tasks import read_tasks

        tasks, notices = read_tasks(file.expanduser())
        jobs = jobs or (4 if server is None else 64)
        raise typer.Exit(_run(flags, tasks, notices, output, jobs, server))


def _run(
    flags: RunFlags,
    tasks: "list[Task]",
    notices: list[str],
    output: Path,
    jobs: int,
    server: str | None,
) -> int:
    """Run the batch, show its progress and its summary, and return the exit code."""
    with pause_gc(freeze=True):
        from graphcoder.batch.checkouts import Checkouts
        from graphcoder.batch.results import Results, summary_of
        from graphcoder.batch.runner import run_batch
        from graphcoder.ui.batch import BatchProgress, summary_lines
        from graphcoder.ui.screen import plain_console

        engine = _engine(flags, server)
    began, console = time.monotonic(), plain_console(sys.stderr)
    progress = BatchProgress(console, len(tasks), verbose=flags.verbose)
    if flags.output_format == OutputFormat.STREAM_JSON:
        progress.on_end = lambda outcome: print_json(asdict(outcome))

    async def run(results: Results) -> None:
        checkouts = Checkouts.of(results.path, flags.output_dir)
        running = asyncio.create_task(run_batch(tasks, results, checkouts, engine, progress, jobs))
        cancel_on_signals(running.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await running
        finally:
            await engine.close()

    with closing(Results(output)) as results, progress:
        for notice in notices:
            progress.notice(notice)
        asyncio.run(run(results))
    summary = summary_of(
        progress.outcomes,
        output=str(output),
        tasks=len(tasks),
        skipped=progress.earlier,
        seconds=time.monotonic() - began,
    )
    if flags.output_format == OutputFormat.TEXT:
        say("\n".join(summary_lines(summary, progress.outcomes)))
    else:
        print_json(asdict(summary))
    if summary.without_result:
        return EXIT_CODES["cancelled"]
    return min(filter(None, (EXIT_CODES[status] for status in summary.statuses)), default=0)


def _engine(flags: RunFlags, server: str | None) -> "Engine":
    if server is None:
        from graphcoder.batch.local import LocalEngine

        return LocalEngine(flags.options())
    from graphcoder.batch.remote import RemoteEngine

    return RemoteEngine(server, flags.options())
