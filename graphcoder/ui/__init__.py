"""Shows events in a terminal."""
