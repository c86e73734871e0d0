"""Which hooks an event runs, and what their answers mean."""
