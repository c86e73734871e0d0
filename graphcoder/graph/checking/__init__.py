"""What decides whether a turn is done: its changes, checks and review."""
