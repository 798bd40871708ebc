"""The autoencoder pipeline's stages."""

from pathlib import Path

from vlrepro.stages import require_packages

CODES = Path("data/codes")

require_packages()
