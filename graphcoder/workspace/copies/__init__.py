"""Copies of the workspace, for baselines and attempts, and checkouts, for batches."""
