"""The reasoning pipeline's stages."""

from vlrepro.stages import RAW, require_packages

GENERATED = RAW / "generated"

require_packages("tokenizers", "torchvision")
