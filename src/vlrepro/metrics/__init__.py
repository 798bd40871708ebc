"""Measures that are not particular to one family."""
