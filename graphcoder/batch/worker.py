"""The graph that a server runs: check out, run the agent's graph, return the patch.

It is one node, so a server that runs it again after a worker's death begins with a clean checkout.
"""

import asyncio
import contextvars
import json
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from graphcoder.batch.checkouts import release
from graphcoder.batch.local import LocalEngine, common_settings, solve
from graphcoder.batch.protocol import GRAPH_NAME, LIMITS
from graphcoder.batch.results import Outcome, failed_outcome
from graphcoder.batch.tasks import Task, task_of
from graphcoder.config import sources
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.errors import UsageError
from graphcoder.events import ApprovalNeeded
from graphcoder.graph.approvals import Answer
from graphcoder.graph.control import Control
from graphcoder.graph.setup import policy_of, set_up
from graphcoder.policy.access import Access
from graphcoder.policy.gate import decide
from graphcoder.text import one_line
from graphcoder.workspace import scratch
from graphcoder.workspace.copies.checkout import Checkout
from graphcoder.workspace.copies.origins import is_within
from graphcoder.workspace.snapshots.store import store_path
from graphcoder.workspace.watchdog import watchdog

VARIABLE = "GRAPHCODER_WORKER_TERMS"
"""A server loads the graph by itself, so the terms reach it through the environment."""
_NOBODY = "It needs approval, and this server has nobody to ask. Do without it."
_TO_RAISE_CAP = "Run the batch again to try afresh, with a higher cap."


@dataclass(frozen=True)
class Terms:
    """The terms on which a worker takes tasks. They come from its process, never from a client."""

    options: Options
    repositories: tuple[str, ...]
    """Folders and URLs under which a task's repository must lie."""

    @classmethod
    def current(cls) -> "Terms":
        """Read the terms. Without the variable no repository is allowed, and so nothing runs."""
        given = json.loads(os.environ.get(VARIABLE) or "{}")
        return cls(Options(**given.get("options", {})), tuple(given.get("repositories", ())))

    def as_variable(self) -> str:
        return json.dumps(asdict(self), default=str)

    def require_allowed(self, task: Task) -> None:
        if not any(is_within(task.repository, place) for place in self.repositories):
            raise UsageError(
                f"The server does not take the repository {task.repository}.",
                "Its operator allows folders and URLs with `graphcoder worker --repositories`.",
            )

    def limited(self, request: dict[str, Any], settings: Settings) -> Options:
        """Return the server's options, with those of the request's limits that are lower."""
        asked = sources.validate({name: request.get(name) for name in LIMITS}, "the request")
        lower = {
            name: min(value, getattr(settings, name) or value) for name, value in asked.items()
        }
        return replace(self.options, **lower)


def _require_permitted(checks: list[str], options: Options) -> None:
    """Refuse a client's check that the agent could not run, because a named check runs unasked."""
    if not checks:
        return
    policy = policy_of(set_up(options, None)[0])
    for command in checks:
        call = ("Bash", Access("run", command), {"command": command})
        if (decision := decide(policy, *call, yes=options.yes)).verdict != "allow":
            raise UsageError(
                f"The server's permissions do not allow the check `{one_line(command, 200)}`. "
                f"{decision.reason}",
                "Its operator allows commands with --sandbox, an allow rule or --yes.",
            )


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
    detached = asyncio.create_task(_outcome(state.get("request")), context=contextvars.Context())
    return {"result": asdict(await detached)}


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
        settings, _ = await common_settings(terms.options)
        model = settings.model or ""
        return await _run_task(task, terms.limited(request, settings), settings)
    except Exception as error:
        return failed_outcome(task, error, model)


async def _run_task(task: Task, options: Options, settings: Settings) -> Outcome:
    checkout = await asyncio.to_thread(_temporary_checkout)
    engine = await asyncio.to_thread(LocalEngine, replace(options, workspace=checkout.folder))
    engine.settings = settings
    try:
        job = await engine.begin(task, checkout)
        foreign = [check for check in task.checks if check not in settings.checks]
        await asyncio.to_thread(_require_permitted, foreign, job.options)
        control = Control()
        control.foreign_checks = frozenset(foreign)
        outcome = await solve(task, checkout, job, lambda _: None, control, _deny)
    finally:
        await asyncio.to_thread(release, checkout, settings.chroma_url, remove=True)
    return replace(outcome, remedy=_TO_RAISE_CAP) if outcome.status == "budget" else outcome


async def _deny(question: ApprovalNeeded) -> Answer:
    return Answer("deny", _NOBODY)


def _temporary_checkout() -> Checkout:
    """Return a checkout that not even a killed worker leaves behind."""
    checkout = Checkout(scratch.new_folder())
    watchdog.remove_at_exit("tree", store_path(checkout.root))
    return checkout
