"""For `langgraph dev --no-reload` in a clone. `graphcoder studio` needs no such file."""

from graphcoder.studio.served import app, attempts, graph

__all__ = ["app", "attempts", "graph"]
