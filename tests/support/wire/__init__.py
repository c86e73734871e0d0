"""The wire formats of the scripted model: a module each, with the same four functions."""
