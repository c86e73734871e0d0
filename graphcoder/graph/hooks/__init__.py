"""Runs the user's hooks, and acts on what they say."""
