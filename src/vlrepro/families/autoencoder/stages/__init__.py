"""The autoencoder pipeline's stages."""

from pathlib import Path

CODES = Path("data/codes")
