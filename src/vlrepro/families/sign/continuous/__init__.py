"""The default variant."""
