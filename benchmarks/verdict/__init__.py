"""Measures `graphcoder verify` on real bug fixes, and on bad changes derived from them."""
