"""The whole agent, on one screen. The CLI, the Python API and Studio all run this graph."""

from collections.abc import Callable
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from graphcoder.config.options import Options
from graphcoder.graph.active_profile import PROFILES
from graphcoder.graph.attempts import working
from graphcoder.graph.attempts.applying import apply
from graphcoder.graph.attempts.choosing import choose
from graphcoder.graph.attempts.copies import copies
from graphcoder.graph.attempts.gathering import gather, question
from graphcoder.graph.attempts.routing import after_applying, after_choice, fan_out
from graphcoder.graph.limits import limits
from graphcoder.graph.loop import LIMITS, NO_RECURSION_LIMIT, Builder, add_agent_loop, branch
from graphcoder.graph.nodes.checks import checks
from graphcoder.graph.nodes.finish import finish
from graphcoder.graph.nodes.planner import planner
from graphcoder.graph.nodes.reviewer import ReadingLoop, reviewer
from graphcoder.graph.nodes.start import start
from graphcoder.graph.profile import Profile
from graphcoder.graph.routing import after_answer, after_checks, after_start
from graphcoder.graph.state import Input, State
from graphcoder.graph.subagents import delegate

Graph = CompiledStateGraph[State, Options, Any, State]
Node = Callable[..., Any]


def build_graph(
    checkpointer: BaseCheckpointSaver[Any] | None = None, *, compact: Profile | None = None
) -> Graph:
    if compact:
        PROFILES["compact"] = compact
    graph: Builder = StateGraph(State, context_schema=Options, input_schema=Input)
    _add_work(graph, start, finish, "copies")
    _add_attempts(graph)
    compiled = graph.compile(checkpointer, name="graphcoder")
    return compiled.with_config(recursion_limit=NO_RECURSION_LIMIT)


def _add_work(graph: Builder, start: Node, finish: Node, *other_starts: str) -> None:
    reading = _reading_loop()

    async def review(state: State) -> State:
        return await reviewer(state, reading)

    for node in (start, planner, checks, finish):
        graph.add_node(node.__name__, node, input_schema=State)
    graph.add_node("reviewer", review)
    add_agent_loop(graph, after_answer, exits=["checks"], delegate=delegate)

    graph.add_edge(START, "start")
    branch(
        graph, "start", after_start, "planner", "gate", "checks", "reviewer", *LIMITS, *other_starts
    )
    branch(graph, "planner", limits, *LIMITS)
    branch(graph, "checks", after_checks, "gate", "reviewer", *LIMITS)
    branch(graph, "reviewer", limits, *LIMITS)
    graph.add_edge("finish", END)


def _add_attempts(graph: Builder) -> None:
    for node in (copies, working.attempt, gather, apply):
        graph.add_node(node.__name__, _with_attempt_graph(node), input_schema=State)
    graph.add_node(question).add_node(choose).add_edge("attempt", "gather")
    branch(graph, "copies", fan_out, "attempt", "choose", "apply", "finish")
    branch(graph, "gather", fan_out, "question", "choose", "finish")
    branch(graph, "question", fan_out, "attempt", "question", "finish")
    branch(graph, "choose", after_choice, "apply", "finish")
    branch(graph, "apply", after_applying, "gate", "checks", "finish")


def _with_attempt_graph(node: Node) -> Node:
    async def run(state: State) -> Any:
        return await node(state, _attempt_graph())

    return run


@cache
def _attempt_graph() -> working.Subgraph:
    """What each attempt runs. It is compiled only once one is made."""
    graph: Builder = StateGraph(State, context_schema=Options)
    _add_work(graph, working.start, working.finish)
    return graph.compile(name="attempt")


def _reading_loop() -> ReadingLoop:
    """The reviewer's subgraph."""

    async def finish(state: State) -> State:
        return {}

    graph: Builder = StateGraph(State, context_schema=Options)
    graph.add_node(finish)
    add_agent_loop(graph, lambda state: "finish")
    branch(graph, START, limits, *LIMITS)
    return graph.compile(name="reading")
