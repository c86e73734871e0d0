"""A file's text: its encoding, and how two versions differ or merge."""
