"""The compact profile: what a small model needs in order to finish."""
