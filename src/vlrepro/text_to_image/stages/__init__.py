"""The text-to-image pipeline's stages."""

from vlrepro.stages import MODELS, begin_stage

TEXT_ENCODER = MODELS / "text_encoder"

begin_stage()
