"""Takes stored changes back."""
