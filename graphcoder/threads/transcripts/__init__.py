"""Moves conversations in and out, as the JSONL that Claude Code and Mini-Agent write."""
