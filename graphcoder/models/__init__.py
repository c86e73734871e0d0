"""Reaches models and validates their replies."""
