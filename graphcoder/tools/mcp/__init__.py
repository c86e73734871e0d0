"""MCP, as a client and as a server. Only `connection` and `server` import the slow SDK."""
