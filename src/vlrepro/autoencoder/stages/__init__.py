"""The autoencoder pipeline's stages."""

from pathlib import Path

from vlrepro.stages import begin_stage

CODES = Path("data/codes")

begin_stage()
