"""Runs a file of tasks, each in a checkout of its own. Start at `runner.py`.

`local.py` does the tasks in this process. `remote.py` sends them to a `server.py`, which runs the
graph in `worker.py`.
"""
