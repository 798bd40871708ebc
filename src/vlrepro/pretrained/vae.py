"""The frozen VAE, between pictures and the scaled latents that a denoiser sees."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import Tensor

from vlrepro.engine.precision import autocast, has_bfloat16, inference
from vlrepro.nn.resize import to_pixels, to_unit
from vlrepro.pretrained.frozen import FrozenModel, load_network
from vlrepro.pretrained.hub import Pretrained
from vlrepro.pretrained.pipelines import find_vae


class Vae(FrozenModel):
    copy_name = "autoencoder"
    find = staticmethod(find_vae)

    def __init__(self, source: Pretrained, device: torch.device) -> None:
        self.source, self.device = source, device
        network = load_network(AutoencoderKL, source, "vae.model")
        self.network = network.to(device).eval().requires_grad_(False)
        self._scale = network.config.scaling_factor

    def _parts(self) -> list[Any]:
        return [self.network]

    @classmethod
    def _restore(
        cls, source: Pretrained, config: Mapping[str, Any], folder: Path, device: torch.device
    ) -> Self:
        return cls(source, device)

    @inference()
    def moments(self, pixels: np.ndarray, is_mixed: bool = False) -> Tensor:
        """Encode (B, H, W, 3) uint8 as (B, 2C, h, w): the latents' means, then deviations."""
        # Never float16, which some VAEs overflow.
        dtype = torch.bfloat16 if is_mixed and has_bfloat16(self.device) else torch.float32
        with autocast(self.device, dtype):
            images = to_unit(torch.from_numpy(pixels).to(self.device))
            posterior = self.network.encode(images).latent_dist
        return torch.cat([posterior.mean, posterior.std], dim=1).float() * self._scale

    def encode(self, pixels: np.ndarray, is_mixed: bool = False) -> np.ndarray:
        """Return the moments as they are stored: (B, h, w, 2C) float16."""
        return self.moments(pixels, is_mixed).half().movedim(1, -1).cpu().numpy()

    @inference()
    def decode(self, latents: Tensor) -> np.ndarray:
        """Decode latents (B, C, h, w) to pixels (B, H, W, 3) uint8."""
        return to_pixels(self.network.decode(latents.to(self.device).float() / self._scale).sample)
