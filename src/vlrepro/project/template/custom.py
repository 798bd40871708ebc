"""Your networks, loss terms, metrics and families. Params name them; README.md shows how."""
