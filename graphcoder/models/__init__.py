"""Reaches models and validates their replies. Start at `client.py`."""
