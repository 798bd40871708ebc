"""Other people's models: how they are found, pinned, loaded frozen, and stored with ours."""
