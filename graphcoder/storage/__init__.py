"""Keeps threads, in SQLite files or in a shared PostgreSQL database. Start at `store.py`."""
