"""The reasoning pipeline's stages."""
