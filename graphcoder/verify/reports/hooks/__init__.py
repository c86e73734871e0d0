"""Files that are copied to where the project's own programs load them. Nothing imports them."""
