"""Finds the code that a task names, with no index. Start at `choosing.py`."""
