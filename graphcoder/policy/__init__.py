"""Decides what a tool call may do. Start at `gate.py`."""
