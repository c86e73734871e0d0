"""Confines commands, with bubblewrap, Landlock or Seatbelt. Start at `confinement.py`."""
