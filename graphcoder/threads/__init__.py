"""Drives a thread: starts, resumes and inspects it."""
