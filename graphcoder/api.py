"""The Python API. Import its names from `graphcoder`."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from inspect import isawaitable
from typing import cast

from graphcoder.config.options import Options
from graphcoder.errors import UsageError
from graphcoder.events import ApprovalNeeded, Event, Result
from graphcoder.graph.approvals import Answer
from graphcoder.graph.control import Control
from graphcoder.models.client import close_connections
from graphcoder.storage.settings import choose_store
from graphcoder.storage.store import new_id
from graphcoder.threads.runner import Job, drive

Approver = Callable[[ApprovalNeeded], bool | Awaitable[bool]]


def run(
    task: str = "",
    options: Options | None = None,
    *,
    thread: str | None = None,
    approve: Approver | None = None,
) -> Result:
    """Run one turn, and return how it ended.

    `thread` names a thread to start or continue; with it, an empty task carries on the unfinished
    turn. `approve` is asked about each call that needs approval, and only True lets it run.
    Without it, such a call ends the run as `awaiting_approval`.

    Raises UsageError or GraphcoderError if the run cannot begin. Later failures are in the result.
    """
    for event in stream(task, options, thread=thread, approve=approve):
        last = event
    return cast(Result, last)


def stream(
    task: str = "",
    options: Options | None = None,
    *,
    thread: str | None = None,
    approve: Approver | None = None,
) -> Generator[Event, None, None]:
    """Like `run`, but yields each event, the Result last. Closing it early cancels the turn.

    The turn runs, and `approve` is called, in a worker thread.
    """
    job, control = _job(task, options or Options(), thread), Control()
    items: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
    loop = asyncio.new_event_loop()

    def work() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                runner.run(_drive(job, items.put, control, approve))
            except BaseException as error:
                items.put(error)
            finally:
                runner.run(close_connections())

    worker = threading.Thread(target=work, name="graphcoder", daemon=True)
    worker.start()
    try:
        while True:
            item = items.get()
            if isinstance(item, BaseException):
                raise item
            yield item
            if isinstance(item, Result):
                return
    finally:
        with suppress(RuntimeError):  # The loop has closed already.
            loop.call_soon_threadsafe(control.cancel)
        worker.join()


async def astream(
    task: str = "",
    options: Options | None = None,
    *,
    thread: str | None = None,
    approve: Approver | None = None,
) -> AsyncGenerator[Event, None]:
    """Like `stream`, in the caller's event loop."""
    job, control = await asyncio.to_thread(_job, task, options or Options(), thread), Control()
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    driving = asyncio.create_task(_drive(job, events.put_nowait, control, approve))
    driving.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
    finally:
        control.cancel()
        await driving


def _job(task: str, options: Options, thread: str | None) -> Job:
    if not task.strip() and thread is None:
        raise UsageError("There is no task.", "Give one, or name a thread to carry on.")
    name = new_id() if thread is None else thread
    store = choose_store(options.workspace, options.config)
    return Job(store=store, thread=name, task=task.strip(), options=options)


async def _drive(
    job: Job, report: Callable[[Event], None], control: Control, approve: Approver | None
) -> None:
    async def ask(question: ApprovalNeeded) -> Answer:
        verdict = approve is not None and approve(question)
        approved = await verdict if isawaitable(verdict) else verdict
        return Answer("approve" if approved is True else "deny")

    await drive(job, report, control, ask if approve else None)
