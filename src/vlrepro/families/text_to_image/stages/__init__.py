"""The text-to-image pipeline's stages."""

from vlrepro.io.layout import MODELS

TEXT_ENCODER = MODELS / "text_encoder"
