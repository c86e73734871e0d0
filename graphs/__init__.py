"""The entry points that langgraph.json names."""
