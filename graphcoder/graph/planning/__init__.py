"""The plan and its checklist."""
