"""The interactive shell. `terminal` and what it imports are light, so the prompt comes at once."""
