"""A terminal coding agent."""
