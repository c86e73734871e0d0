"""Runs the tasks that the output has no finished result for, several at a time."""

import asyncio
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from graphcoder.batch.checkouts import Checkouts, forget_threads, release
from graphcoder.batch.results import UNFINISHED, Outcome, Results
from graphcoder.batch.tasks import Task
from graphcoder.events import Event
from graphcoder.storage.disk import explain_disk_errors
from graphcoder.storage.store import ThreadStore
from graphcoder.workspace.copies.checkout import Checkout

_THREADS_A_JOB = 4
_FILES_A_JOB = 32


class Engine(Protocol):
    """What does the tasks: this process, or a server."""

    store: ThreadStore
    """The store of the threads that tasks have had on this machine."""
    resumes: bool
    """Whether a task that ended unfinished can go on from where it stopped."""

    @property
    def chroma_url(self) -> str:
        """The server that holds the vectors of this machine's checkouts. `prepare` sets it."""

    async def prepare(self) -> list[str]:
        """Return any notices. Raise GraphcoderError if no task could succeed."""

    async def run(
        self, task: Task, checkout: Checkout, report: Callable[[Event | str], None]
    ) -> Outcome:
        """Do one task. Its failure is its outcome; an error that is raised stops the batch."""

    async def close(self) -> None: ...


class Watcher(Protocol):
    def notice(self, text: str) -> None: ...

    def skipped(self, outcomes: Sequence[Outcome]) -> None: ...

    def progressed(self, task: Task, news: Event | str) -> None: ...

    def ended(self, outcome: Outcome) -> None: ...


async def run_batch(
    tasks: Sequence[Task],
    results: Results,
    checkouts: Checkouts,
    engine: Engine,
    watcher: Watcher,
    jobs: int,
) -> None:
    """Run the tasks. If this is cancelled, a rerun takes up those that were under way."""
    raise_limits(jobs)
    finished = await asyncio.to_thread(results.finished, tasks)
    waiting = [task for task in tasks if task.id not in finished]
    watcher.skipped(list(finished.values()))
    notices = await engine.prepare() if waiting else []
    await asyncio.to_thread(_sweep, checkouts, engine, tasks, waiting, results.is_new)
    for notice in await asyncio.to_thread(results.drop_stale, tasks) + notices:
        watcher.notice(notice)
    slots = asyncio.Semaphore(jobs)

    async def run(task: Task) -> None:
        async with slots:
            checkout, began = checkouts.for_task(task), time.monotonic()
            outcome = await engine.run(task, checkout, partial(watcher.progressed, task))
            outcome = replace(outcome, seconds=round(time.monotonic() - began, 1))
            # Once the line is being written, the summary must count it, even after a Ctrl-C.
            recording = asyncio.ensure_future(record(outcome, checkout))
            try:
                await asyncio.shield(recording)
            finally:
                await recording

    async def record(outcome: Outcome, checkout: Checkout) -> None:
        await asyncio.to_thread(results.add, outcome)
        watcher.ended(outcome)
        can_resume = engine.resumes and outcome.status in UNFINISHED
        await asyncio.to_thread(_clean_up, checkouts, engine, checkout, can_resume=can_resume)

    try:
        async with asyncio.TaskGroup() as group:
            for task in waiting:
                group.create_task(run(task))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    with suppress(OSError):
        await asyncio.to_thread(checkouts.folder.rmdir)


def raise_limits(jobs: int) -> None:
    """Allow enough threads and open files for the jobs. The defaults suit one task."""
    threads = ThreadPoolExecutor(8 + _THREADS_A_JOB * jobs, "graphcoder")
    asyncio.get_running_loop().set_default_executor(threads)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 256 + _FILES_A_JOB * jobs):
        with suppress(OSError, ValueError):
            limit = wanted if hard < 0 else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


def _sweep(
    checkouts: Checkouts,
    engine: Engine,
    tasks: Sequence[Task],
    waiting: Sequence[Task],
    is_new: bool,
) -> None:
    """Remove what is left of finished and changed tasks, and of an output that was removed."""
    listed = {checkouts.for_task(task).folder.stem for task in tasks}
    needed = set(map(checkouts.for_task, waiting))
    with explain_disk_errors(checkouts.folder):
        for checkout in checkouts.existing():
            if is_new or (checkout.folder.stem in listed and checkout not in needed):
                _clean_up(checkouts, engine, checkout, can_resume=False)


def _clean_up(
    checkouts: Checkouts, engine: Engine, checkout: Checkout, *, can_resume: bool
) -> None:
    is_kept = checkout.base.is_dir() and (can_resume or checkouts.are_kept)
    release(engine.store, checkout, engine.chroma_url, remove=not is_kept)
    if not can_resume:
        forget_threads(checkout)
