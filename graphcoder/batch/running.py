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

from graphcoder.batch import solving
from graphcoder.batch.outcomes import UNFINISHED, Outcome
from graphcoder.batch.places import Places, forget_threads
from graphcoder.batch.results import Results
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
        """The server that holds the vectors of this machine's checkouts, once prepared."""

    async def prepare(self) -> list[str]:
        """Returns any notices. Raises GraphcoderError if no task could succeed."""

    async def run(
        self, task: Task, checkout: Checkout, report: Callable[[Event | str], None]
    ) -> Outcome:
        """A task's failure is its outcome. An error that is raised stops the batch."""

    async def close(self) -> None: ...


class Watcher(Protocol):
    def notice(self, text: str) -> None: ...

    def skipped(self, outcomes: Sequence[Outcome]) -> None: ...

    def progressed(self, task: Task, news: Event | str) -> None: ...

    def ended(self, outcome: Outcome) -> None: ...


async def run_batch(
    tasks: Sequence[Task],
    results: Results,
    places: Places,
    engine: Engine,
    watcher: Watcher,
    jobs: int,
) -> None:
    """If this is cancelled, the tasks under way are left so that a rerun takes them up."""
    make_room(jobs)
    finished = await asyncio.to_thread(results.finished, tasks)
    waiting = [task for task in tasks if task.id not in finished]
    watcher.skipped(list(finished.values()))
    notices = await engine.prepare() if waiting else []
    await asyncio.to_thread(_sweep, places, engine, tasks, waiting, results.is_new)
    for notice in await asyncio.to_thread(results.make_way, tasks) + notices:
        watcher.notice(notice)
    slots = asyncio.Semaphore(jobs)

    async def run(task: Task) -> None:
        async with slots:
            checkout, began = places.checkout(task), time.monotonic()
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
        await asyncio.to_thread(_put_away, places, engine, checkout, can_resume=can_resume)

    try:
        async with asyncio.TaskGroup() as group:
            for task in waiting:
                group.create_task(run(task))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    with suppress(OSError):
        await asyncio.to_thread(places.folder.rmdir)


def make_room(jobs: int) -> None:
    """The defaults suit one task. A few slow fetches would take all of asyncio's threads."""
    threads = ThreadPoolExecutor(8 + _THREADS_A_JOB * jobs, "graphcoder")
    asyncio.get_running_loop().set_default_executor(threads)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 256 + _FILES_A_JOB * jobs):
        with suppress(OSError, ValueError):
            limit = wanted if hard < 0 else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


def _sweep(
    places: Places, engine: Engine, tasks: Sequence[Task], waiting: Sequence[Task], is_new: bool
) -> None:
    """Put away what is left of finished and changed tasks, and of an output that was removed."""
    listed = {places.checkout(task).folder.stem for task in tasks}
    needed = set(map(places.checkout, waiting))
    with explain_disk_errors(places.folder):
        for checkout in places.checkouts():
            if is_new or (checkout.folder.stem in listed and checkout not in needed):
                _put_away(places, engine, checkout, can_resume=False)


def _put_away(places: Places, engine: Engine, checkout: Checkout, *, can_resume: bool) -> None:
    is_kept = checkout.base.is_dir() and (can_resume or places.keeps_checkouts)
    solving.release(engine.store, checkout, engine.chroma_url, remove=not is_kept)
    if not can_resume:
        forget_threads(checkout)
