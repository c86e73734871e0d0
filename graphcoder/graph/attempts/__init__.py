"""Tries a task several times side by side, each in a copy of the workspace, and applies the best.

`copies` sets the attempts up, and each `attempt` works until it ends or must ask. `gather` reads
how they stand, `question` asks for one of them, `choose` picks the winner and `apply` adopts it.
"""
