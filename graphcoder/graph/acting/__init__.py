"""From a call in a reply to its result."""
