"""How a run begins: its settings, its turn, and what an earlier run left open."""
