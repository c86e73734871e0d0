"""Learns what a thread's commands and tools change, and keeps the old bytes first.

On Linux the kernel pauses a command before each change, so only the command's own writes count.
Elsewhere the workspace is scanned before and after. Both feed one log. Start at `recorder.py`.
"""
