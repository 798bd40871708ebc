"""Params: their types, and how a file of them is read and checked."""
