"""Lists and searches files."""
