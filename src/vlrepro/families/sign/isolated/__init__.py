"""Isolated signs: each clip is one sign, so it is classified."""
