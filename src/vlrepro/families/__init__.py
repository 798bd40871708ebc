"""The model families. Each folder with a `family.py` is one, and none imports another."""
