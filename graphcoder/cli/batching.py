"""Runs a batch for the command line: chooses the engine and the output, and handles Ctrl-C."""

import asyncio
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from graphcoder.batch.local import Local
from graphcoder.batch.outcomes import Outcome
from graphcoder.batch.places import Places
from graphcoder.batch.results import Results
from graphcoder.batch.running import Engine, run_batch
from graphcoder.batch.summary import summary_of
from graphcoder.batch.tasks import Task
from graphcoder.cli.flags import OutputFormat, RunFlags
from graphcoder.cli.one_shot import cancel_on_signals
from graphcoder.cli.output import EXIT_CODES, print_json, say
from graphcoder.graph.control import Cancelled, Control
from graphcoder.ui.batch import BatchProgress, summary_lines
from graphcoder.ui.screen import plain_console


@dataclass(frozen=True)
class Order:
    tasks: list[Task]
    output: Path
    jobs: int
    server: str | None
    flags: RunFlags


class _Streaming(BatchProgress):
    def ended(self, outcome: Outcome) -> None:
        super().ended(outcome)
        print_json(asdict(outcome))


def run_order(order: Order, notices: list[str]) -> int:
    """Returns the exit code."""
    flags, began = order.flags, time.monotonic()
    engine = _engine(order)
    kind = _Streaming if flags.output_format == OutputFormat.STREAM_JSON else BatchProgress
    progress = kind(plain_console(sys.stderr), len(order.tasks), verbose=flags.verbose)
    with closing(Results(order.output)) as results, progress:
        for notice in notices:
            progress.notice(notice)
        asyncio.run(_run(order, results, engine, progress))
    summary = summary_of(
        progress.outcomes,
        output=str(order.output),
        tasks=len(order.tasks),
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


def _engine(order: Order) -> Engine:
    if order.server is None:
        return Local(order.flags.options())
    from graphcoder.batch.remote import Remote

    return Remote(order.server, order.flags.options())


async def _run(order: Order, results: Results, engine: Engine, progress: BatchProgress) -> None:
    control = Control()
    cancel_on_signals(control)
    places = Places.of(results.path, order.flags.output_dir)
    try:
        with suppress(Cancelled), control.cancellable():
            await run_batch(order.tasks, results, places, engine, progress, order.jobs)
    finally:
        await engine.close()
