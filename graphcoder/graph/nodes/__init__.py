"""The graph's nodes. Each takes the state and the run, and writes to the state."""
