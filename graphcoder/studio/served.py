"""What a LangGraph server loads. The server brings its own checkpointer."""

from graphcoder.agent import graph_named

graph = graph_named("graphcoder")
attempts = graph_named("attempts")
