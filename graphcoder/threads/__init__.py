"""Runs, reads, undoes, forks and exports stored threads. Start at `runner.py`."""
