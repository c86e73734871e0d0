"""The only graph that a server loads. The agent's own would take a client's options."""

from graphcoder.batch.worker import build_worker_graph

graph = build_worker_graph()
