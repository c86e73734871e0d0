"""Runs commands, and looks after their processes. Start at `shell.py`."""
