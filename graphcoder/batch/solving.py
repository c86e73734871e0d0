"""Does one task in a checkout. A local batch and a worker both come here."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from graphcoder.batch.outcomes import Outcome, outcome_of
from graphcoder.batch.places import forget_threads, note_thread, noted_thread
from graphcoder.batch.tasks import Task
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError
from graphcoder.events import Event, Usage
from graphcoder.graph.attempts.places import remove_copies
from graphcoder.graph.checking.changes import changed_files, touched
from graphcoder.graph.control import Control
from graphcoder.graph.starting.setup import set_up, settings_of
from graphcoder.graph.state import Effect, State
from graphcoder.models.catalog import check_model
from graphcoder.models.routes import models_of
from graphcoder.search.index import close_indexes, remove_indexes
from graphcoder.storage.images import inert
from graphcoder.storage.store import ThreadStore, new_id
from graphcoder.threads.runner import Ask, Job, drive
from graphcoder.threads.thread import read_state
from graphcoder.tools.mcp import pool
from graphcoder.workspace import scratch
from graphcoder.workspace.cleanup import remove_tree
from graphcoder.workspace.copies.checkout import Checkout, check_out, patch_of
from graphcoder.workspace.copies.copy import in_thread
from graphcoder.workspace.git import Git, git_program
from graphcoder.workspace.snapshots.history import Snapshots
from graphcoder.workspace.snapshots.scan import forget_scanner
from graphcoder.workspace.snapshots.store import store_path

T = TypeVar("T")

TO_RETRY = "To try it afresh, remove its line from the output and run the batch again."


async def common_settings(options: Options) -> tuple[Settings, list[str]]:
    """What holds for every task, and any notices. A fault here would fail them all, one by one."""

    def in_empty_folder() -> tuple[Settings, list[str]]:
        git_program()
        setup, notices = set_up(replace(options, workspace=scratch.root() / "empty"), None)
        return settings_of({"setup": setup}), notices

    settings, notices = await asyncio.to_thread(in_empty_folder)
    for spec in models_of(settings):
        await check_model(spec)
    return settings, notices


def options_for(task: Task, checkout: Checkout, options: Options, settings: Settings) -> Options:
    checks = list(dict.fromkeys([*settings.checks, *task.checks]))
    return replace(options, workspace=checkout.root, checks=checks)


async def begin(
    store: ThreadStore, task: Task, checkout: Checkout, options: Options, chroma_url: str
) -> Job:
    """A clean checkout, and the job that starts the task in a new thread."""
    await asyncio.to_thread(release, store, checkout, chroma_url, remove=True)
    await _with_git(lambda git: check_out(git, task.repository, task.commit, checkout))
    readable = re.sub(r"[^\w.-]", "_", redact(task.id), flags=re.ASCII)[:60].lstrip("-")
    thread = f"{readable}-{new_id()}"
    await asyncio.to_thread(note_thread, checkout, thread)
    return Job(store=store, thread=thread, options=options, task=inert(task.task))


async def solve(
    task: Task,
    checkout: Checkout,
    job: Job,
    report: Callable[[Event], None],
    control: Control,
    ask: Ask | None = None,
) -> Outcome:
    """If this is cancelled, the turn first stops in good order, so that it can be resumed."""
    ended: list[State] = []
    driving = asyncio.create_task(drive(replace(job, on_end=ended.append), report, control, ask))
    try:
        result = await asyncio.shield(driving)
    except asyncio.CancelledError:
        control.cancel()
        await asyncio.gather(driving, return_exceptions=True)
        raise
    finally:
        # A turn that ends leaves these for the next one, but a batch has no next turn.
        await pool.release(job.thread)
        await asyncio.to_thread(lambda: remove_tree(scratch.folder_of(job.thread)))
    state = ended[0] if ended else await read_state(job.store, job.thread)
    spent = (Usage(**account) for account in state.get("spent", {}).values())
    outcome = outcome_of(task, result, state["setup"]["settings"]["model"])
    outcome = replace(outcome, usage=sum(spent, Usage()))
    snapshots = Snapshots(checkout.root, job.store.snapshot_key(job.thread))
    effects = state.get("effects", [])
    return await _with_git(partial(_with_patch, outcome, checkout, snapshots, effects))


def release(store: ThreadStore, checkout: Checkout, chroma_url: str, *, remove: bool) -> None:
    """Free what this process holds of a checkout. `remove` also frees the disk. Blocks."""
    forget_scanner(checkout.root)
    close_indexes(checkout.root)
    if remove:
        # An index that stays is swept away when the next one is made.
        with suppress(GraphcoderError):
            remove_indexes(checkout.root, chroma_url)
        if thread := noted_thread(checkout):
            remove_copies(store.folder(thread))
        # First, so that a kill cannot leave half a checkout to be resumed.
        forget_threads(checkout)
        remove_tree(store_path(checkout.root))
        remove_tree(checkout.folder)


def _with_patch(
    outcome: Outcome, checkout: Checkout, snapshots: Snapshots, effects: list[Effect], git: Git
) -> Outcome:
    wanted, by_checks = _new_files(snapshots, effects)
    outcome = replace(outcome, commit=checkout.commit())
    try:
        return replace(outcome, model_patch=patch_of(git, checkout, wanted, by_checks))
    except GraphcoderError as error:
        # What the task cost, and its thread, must not be lost with the patch.
        cause = f"No patch could be made. {error.cause}"
        return replace(outcome, status="error", verified=False, cause=cause, remedy=error.remedy)


def _new_files(snapshots: Snapshots, effects: list[Effect]) -> tuple[set[str], set[str]]:
    """Those that the agent made, and those that only its checks made."""
    own = {file.path for file in changed_files(snapshots, effects) if file.before is None}
    checks = [effect for effect in effects if effect["source"] == "check"]
    too_large = snapshots.unstored([effect["change"] for effect in checks])
    return own, touched(snapshots, checks).union(too_large) - own


async def _with_git(work: Callable[[Git], T]) -> T:
    git = Git()
    return await in_thread(partial(work, git), git.stop)
