"""Copies of the workspace, and commands that run in them."""
