"""The interactive shell. `launch` and what it imports are light, so the prompt comes at once."""
