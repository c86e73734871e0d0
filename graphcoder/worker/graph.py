"""The graph that a server runs: check out, run the agent's graph, return the patch.

It is one node, so a server that runs it again after a worker's death begins with a clean checkout.
"""

import asyncio
import contextvars
from dataclasses import asdict, replace
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from graphcoder.batch import solving
from graphcoder.batch.outcomes import Outcome, failure
from graphcoder.batch.protocol import GRAPH_NAME
from graphcoder.batch.tasks import Task, task_of
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.events import ApprovalNeeded
from graphcoder.graph.acting.answers import Answer
from graphcoder.graph.control import Control
from graphcoder.storage.settings import choose_store
from graphcoder.storage.store import ThreadStore
from graphcoder.worker.terms import Terms, require_permitted
from graphcoder.workspace import scratch
from graphcoder.workspace.copies.checkout import Checkout
from graphcoder.workspace.snapshots.store import store_path

_NOBODY = "It needs approval, and this server has nobody to ask. Do without it."


class Exchange(TypedDict, total=False):
    request: dict[str, Any]
    """A line of a tasks file."""
    result: dict[str, Any]
    """A line of the output."""


def build_worker_graph() -> CompiledStateGraph[Exchange, None, Exchange, Exchange]:
    graph = StateGraph(Exchange)
    graph.add_node("work", work)
    graph.add_edge(START, "work")
    graph.add_edge("work", END)
    return graph.compile(name=GRAPH_NAME)


async def work(state: Exchange) -> Exchange:
    # A graph that is run inside a node inherits its config and context, which the client wrote.
    apart = asyncio.create_task(_outcome(state.get("request")), context=contextvars.Context())
    return {"result": asdict(await apart)}


async def _outcome(request: Any) -> Outcome:
    if not isinstance(request, dict):
        raise UsageError("There is no `request` in the input.", "Use `graphcoder batch --server`.")
    try:
        task = await asyncio.to_thread(task_of, request)
    except ValueError as error:
        raise UsageError(f"In the request, {error}.", "Correct it.") from None
    terms, model = Terms.current(), ""
    try:
        await asyncio.to_thread(terms.require_allowed, task)
        settings, _ = await solving.common_settings(terms.options)
        model = settings.model or ""
        checkout = await asyncio.to_thread(_temporary_checkout)
        store = await asyncio.to_thread(choose_store, checkout.folder, terms.options.config)
        try:
            limited = terms.limited(request, settings)
            return await _solved(store, task, checkout, limited, settings)
        finally:
            await asyncio.to_thread(
                solving.release, store, checkout, settings.chroma_url, remove=True
            )
    except Exception as error:
        return failure(task, error, model)


async def _solved(
    store: ThreadStore, task: Task, checkout: Checkout, limited: Options, settings: Settings
) -> Outcome:
    options = solving.options_for(task, checkout, limited, settings)
    job = await solving.begin(store, task, checkout, options, settings.chroma_url)
    foreign = [check for check in task.checks if check not in settings.checks]
    await asyncio.to_thread(require_permitted, foreign, options)
    control = Control()
    control.foreign_checks = frozenset(foreign)
    outcome = await solving.solve(task, checkout, job, lambda _: None, control, _deny)
    if outcome.status == "budget":
        return replace(outcome, remedy="Run the batch again to try afresh, with a higher cap.")
    if outcome.status not in ("done", "error"):
        return replace(outcome, remedy=solving.TO_RETRY)
    return outcome


async def _deny(question: ApprovalNeeded) -> Answer:
    return Answer("deny", _NOBODY)


def _temporary_checkout() -> Checkout:
    """Not even a killed worker leaves it behind."""
    checkout = Checkout(scratch.new_folder())
    scratch.remove_at_exit(store_path(checkout.root))
    return checkout
