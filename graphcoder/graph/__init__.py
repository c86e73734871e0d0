"""The agent loop, as a LangGraph state graph. Start reading at `build.py`."""
