"""Confines commands with bubblewrap. Start at `mounts.py`."""
