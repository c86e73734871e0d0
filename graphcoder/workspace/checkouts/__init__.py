"""A private checkout of one commit, and the patch of what was done in it."""
