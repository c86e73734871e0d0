"""`batch`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from graphcoder.cli.flags import RunFlags, with_run_flags
from graphcoder.cli.run import reported
from graphcoder.errors import UsageError
from graphcoder.gc_pause import pause_gc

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
    with reported(flags):
        if flags.interactive:
            raise UsageError("A batch asks nobody.", "Leave out --interactive.")
        from graphcoder.batch.tasks import read_tasks

        tasks, notices = read_tasks(file.expanduser())
        with pause_gc(freeze=True):
            from graphcoder.cli.batching import Order, run_order

        jobs = jobs or (4 if server is None else 64)
        raise typer.Exit(run_order(Order(tasks, output, jobs, server, flags), notices))
