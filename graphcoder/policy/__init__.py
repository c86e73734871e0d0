"""The gate's decisions."""
