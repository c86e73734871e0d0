"""Temporary copies of the workspace, and commands that run in them."""
