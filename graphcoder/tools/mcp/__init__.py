"""MCP, as a client and as a server. Only `link` and `server` import the SDK, which is slow."""
