"""Does a batch's tasks behind a LangGraph-protocol server."""
