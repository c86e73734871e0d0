"""What graphcoder itself costs in time, memory, storage and tokens."""
