"""The text-to-image pipeline's stages."""

from vlrepro.stages import MODELS, require_packages

TEXT_ENCODER = MODELS / "text_encoder"

require_packages()
