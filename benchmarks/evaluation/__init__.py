"""Small coding tasks with hidden checks, for graphcoder and for mini-swe-agent."""
