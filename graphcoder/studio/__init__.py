"""Serves the graph to LangGraph Studio."""
