"""Judges a change: finds and runs its checks, compares failures, and briefs a reviewer.

Nothing here needs the graph or a model. Start reading at `checks.py`.
"""
