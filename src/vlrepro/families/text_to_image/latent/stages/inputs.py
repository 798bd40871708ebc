"""What training and scoring read of the earlier stages."""

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.encoded import Encodings
from vlrepro.families.text_to_image.latent.latents import LatentPairs
from vlrepro.families.text_to_image.latent.stages import CAPTIONS, EMPTY_PROMPT, LATENTS
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.io.layout import PREPARED
from vlrepro.pretrained.text_encoders import PipelineTextEncoder


def read_splits(device: torch.device, *names: str) -> list[LatentPairs]:
    encodings = Encodings(CAPTIONS, TEXT_ENCODER, device, PipelineTextEncoder)
    return [LatentPairs(PREPARED, encodings, LATENTS, name) for name in names]


def read_empty_prompt() -> Tensor:
    return torch.from_numpy(np.load(EMPTY_PROMPT))
