"""Runs a file of tasks, each in a checkout of its own: here, or on a server. Start at `running`."""
