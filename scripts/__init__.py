"""Maintenance scripts: `uv run python -m scripts.NAME`."""
