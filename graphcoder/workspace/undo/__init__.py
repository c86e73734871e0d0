"""Takes recorded changes back, and keeps all else that has happened. Start at `plan.py`."""
