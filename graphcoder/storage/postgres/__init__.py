"""Keeps threads in a PostgreSQL database that machines share. Start at `store.py`."""
