"""Tries a task several times side by side, each in a copy of the workspace, and applies the best.

Start reading at `graph.py`.
"""
