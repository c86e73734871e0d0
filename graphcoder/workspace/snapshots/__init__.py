"""Stores files as they were before and after each change, and compares them.

The store has git's format, but git does not write it. So no setting, attribute or lock file of
git's has a say in what is stored, and a snapshot usually starts no process. Start at `history.py`.
"""
