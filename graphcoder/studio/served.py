"""What a LangGraph server loads. The server brings its own checkpointer."""

from graphcoder.graph.wiring import build_graph

graph = build_graph()
