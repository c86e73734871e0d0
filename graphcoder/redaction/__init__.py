"""The one door for secrets: text passes `redact` before it is sent, stored, indexed or exported."""

from graphcoder.redaction.door import added_marker, redact, redact_values, refuse_markers, restore

__all__ = ["added_marker", "redact", "redact_values", "refuse_markers", "restore"]
