"""What a LangGraph server loads. The server brings its own checkpointer."""

from graphcoder.graph.wiring import build_graph
from graphcoder.small_model.profile import CompactProfile

graph = build_graph(compact=CompactProfile())
