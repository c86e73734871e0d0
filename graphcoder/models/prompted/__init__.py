"""Tool calls without the provider's help: described in the prompt, and read from the reply."""
