"""Code search: syntax chunks, BM25 in SQLite, vectors in Chroma. Start at `index.py`."""
