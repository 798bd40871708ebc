"""A decoder that scores a caption word by word along its parse tree (Parascandolo et al. 2025)."""
