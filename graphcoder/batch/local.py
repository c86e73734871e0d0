"""Runs tasks in this process, each as a thread that a later batch can resume."""

import asyncio
import shlex
from collections.abc import Callable
from dataclasses import replace

from graphcoder.batch import places, solving
from graphcoder.batch.outcomes import Outcome, failure
from graphcoder.batch.tasks import Task
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.events import ApprovalNeeded, Event
from graphcoder.graph.control import Control
from graphcoder.models.client import close_connections
from graphcoder.storage.settings import choose_store
from graphcoder.storage.store import ThreadStore
from graphcoder.text import one_line
from graphcoder.threads.runner import Job
from graphcoder.threads.thread import read_state
from graphcoder.workspace.copies.checkout import Checkout

_WOULD_ASK = (
    "Nobody is asked in a batch, so a task stops at its first call that needs approval. "
    "--yes approves those, and so does --sandbox with --permission-mode acceptEdits."
)


class Local:
    resumes = True

    def __init__(self, options: Options) -> None:
        self.store = choose_store(options.workspace, options.config)
        self._options = options
        self._settings = Settings()

    @property
    def chroma_url(self) -> str:
        return self._settings.chroma_url

    async def prepare(self) -> list[str]:
        self._settings, notices = await solving.common_settings(self._options)
        permissions = self._settings.permissions
        is_strict = permissions.default_mode == "default" and not permissions.allow
        return notices + ([_WOULD_ASK] if is_strict and not self._options.yes else [])

    async def run(
        self, task: Task, checkout: Checkout, report: Callable[[Event | str], None]
    ) -> Outcome:
        questions: list[ApprovalNeeded] = []

        def watch(event: Event) -> None:
            if isinstance(event, ApprovalNeeded):
                questions.append(event)
            report(event)

        try:
            job = await self._job(task, checkout, report)
            outcome = await solving.solve(task, checkout, job, watch, Control())
        except Exception as error:
            return failure(task, error, self._settings.model or "")
        return _with_advice(outcome, questions)

    async def close(self) -> None:
        await close_connections()

    async def _job(self, task: Task, checkout: Checkout, report: Callable[[str], None]) -> Job:
        options = solving.options_for(task, checkout, self._options, self._settings)
        if thread := await _unfinished_thread(self.store, checkout):
            report("resuming")
            return Job(store=self.store, thread=thread, options=options)
        report("checking out")
        return await solving.begin(self.store, task, checkout, options, self.chroma_url)


async def _unfinished_thread(store: ThreadStore, checkout: Checkout) -> str | None:
    thread = await asyncio.to_thread(places.noted_thread, checkout)
    if thread is None or not await asyncio.to_thread(checkout.root.is_dir):
        return None
    try:
        await read_state(store, thread)
    except UsageError:  # It never began, or the user has deleted it.
        return None
    return thread


def _with_advice(outcome: Outcome, questions: list[ApprovalNeeded]) -> Outcome:
    """A turn's own remedy speaks of `resume`, which would write no result."""
    if outcome.status == "awaiting_approval" and questions:
        asked = questions[-1]
        return replace(
            outcome,
            cause=f"{asked.tool} needs approval. {one_line(asked.reason, 300)}",
            remedy="Run the batch again with --yes, or after "
            f"`graphcoder resume {shlex.quote(outcome.thread_id)} --approve` (or --deny).",
        )
    if outcome.status == "budget":
        return replace(outcome, remedy="Run the batch again with a higher --max-cost.")
    if outcome.status not in ("done", "error"):
        return replace(outcome, remedy=solving.TO_RETRY)
    return outcome
