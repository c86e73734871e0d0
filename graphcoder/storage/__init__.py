"""Keeps threads on disk."""
