"""The reasoning pipeline's stages."""

from vlrepro.stages import require_packages

require_packages("tokenizers", "torchvision")
