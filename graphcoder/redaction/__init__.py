"""The one door for secrets: text passes `redact` before it is sent, stored, indexed or exported."""

from graphcoder.redaction.door import (
    redact,
    redact_data,
    redact_values,
    refuse_markers,
    restore,
    restore_data,
)

__all__ = ["redact", "redact_data", "redact_values", "refuse_markers", "restore", "restore_data"]
