"""The agent loop: model, gate, approval, tools and limits. Every agent is built with it."""

from collections.abc import Callable, Sequence
from typing import Any

from langgraph.graph import StateGraph

from graphcoder.graph import history
from graphcoder.graph.limits import limits
from graphcoder.graph.nodes.approval import approval
from graphcoder.graph.nodes.executor import executor
from graphcoder.graph.nodes.gate import gate
from graphcoder.graph.nodes.summarizer import summarizer
from graphcoder.graph.nodes.tools import Delegate, tools
from graphcoder.graph.state import State

Builder = StateGraph[State, Any, Any, Any]
NO_RECURSION_LIMIT = 1_000_000_000
"""Our own caps end a run. LangGraph's must never come first."""
LIMITS = ("executor", "summarizer", "finish")


def add_agent_loop(
    graph: Builder,
    after_answer: Callable[[State], str],
    exits: Sequence[str] = (),
    delegate: Delegate | None = None,
) -> None:
    """The graph must have a `finish` node.

    `after_answer` routes once the model has answered or a check has run. `exits` names the nodes
    outside the loop that it may choose. `delegate` runs a subagent.
    """

    def onward(state: State) -> str:
        messages = state["messages"]
        if history.unanswered(messages):
            # A limit that stopped a subagent leaves its call open, for a resume to carry on.
            stop = state["loop"]["stop"]
            return "finish" if stop and stop["status"] != "cancelled" else "gate"
        if history.ends_with_answer(messages) or history.ends_with_check(messages):
            return after_answer(state)
        return limits(state)

    def must_ask(state: State) -> str:
        asks = any(ticket["verdict"] == "ask" for ticket in state["loop"]["batch"])
        return "approval" if asks else "tools"

    def after_tools(state: State) -> str:
        return "approval" if state["loop"]["batch"] else onward(state)

    async def run_tools(state: State) -> State:
        return await tools(state, delegate)

    for node in (executor, summarizer, gate, approval):
        graph.add_node(node)
    graph.add_node("tools", run_tools)
    branch(graph, "executor", onward, "gate", *LIMITS, *exits)
    branch(graph, "gate", must_ask, "approval", "tools")
    graph.add_edge("approval", "tools")
    branch(graph, "tools", after_tools, "gate", "approval", *LIMITS, *exits)
    branch(graph, "summarizer", limits, *LIMITS)


def branch(graph: Builder, source: str, router: Callable[[State], Any], *targets: str) -> None:
    # LangGraph would send a plain function to a worker thread at every step.
    async def route(state: State) -> Any:
        return router(state)

    route.__name__ = router.__name__
    graph.add_conditional_edges(source, route, list(targets))
