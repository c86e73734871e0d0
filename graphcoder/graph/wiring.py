"""The whole agent, on one screen. The CLI, the Python API and Studio all run this graph."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from graphcoder.config.options import Options
from graphcoder.graph.limits import limits
from graphcoder.graph.loop import LIMITS, NO_RECURSION_LIMIT, Builder, add_agent_loop, branch
from graphcoder.graph.nodes.checks import checks
from graphcoder.graph.nodes.finish import finish
from graphcoder.graph.nodes.planner import planner
from graphcoder.graph.nodes.reviewer import ReadingLoop, reviewer
from graphcoder.graph.nodes.start import start
from graphcoder.graph.routing import after_answer, after_checks, after_start
from graphcoder.graph.state import Input, State
from graphcoder.graph.subagents import delegate

Graph = CompiledStateGraph[State, Options, Any, State]


def build_graph(checkpointer: BaseCheckpointSaver[Any] | None = None) -> Graph:
    reading = _reading_loop()

    async def review(state: State) -> State:
        return await reviewer(state, reading)

    graph: Builder = StateGraph(State, context_schema=Options, input_schema=Input)
    for node in (start, planner, checks, finish):
        graph.add_node(node.__name__, node, input_schema=State)
    graph.add_node("reviewer", review)
    add_agent_loop(graph, after_answer, exits=["checks"], delegate=delegate)

    graph.add_edge(START, "start")
    branch(graph, "start", after_start, "planner", "gate", "checks", "reviewer", *LIMITS)
    branch(graph, "planner", limits, *LIMITS)
    branch(graph, "checks", after_checks, "gate", "reviewer", *LIMITS)
    branch(graph, "reviewer", limits, *LIMITS)
    graph.add_edge("finish", END)
    compiled = graph.compile(checkpointer, name="graphcoder")
    return compiled.with_config(recursion_limit=NO_RECURSION_LIMIT)


def _reading_loop() -> ReadingLoop:
    """The reviewer's subgraph."""

    async def finish(state: State) -> State:
        return {}

    graph: Builder = StateGraph(State, context_schema=Options)
    graph.add_node(finish)
    add_agent_loop(graph, lambda state: "finish")
    branch(graph, START, limits, *LIMITS)
    return graph.compile(name="reading")
