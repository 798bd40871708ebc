"""The frozen VAE, between pictures and the scaled latents that a denoiser sees."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import Tensor

from vlrepro.engine.precision import autocast, has_bfloat16, inference
from vlrepro.nn.resize import to_pixels, to_unit
from vlrepro.pretrained.frozen import load_network
from vlrepro.pretrained.hub import Pretrained, save_frozen, stored_frozen
from vlrepro.pretrained.pipelines import find_vae

_COPY = "autoencoder"


class Vae:
    def __init__(self, source: Pretrained, device: torch.device) -> None:
        self.source, self.device = source, device
        network = load_network(AutoencoderKL, source, "vae.model")
        self.network = network.to(device).eval().requires_grad_(False)
        self._scale = network.config.scaling_factor

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        return cls(stored_frozen(folder, _COPY, find_vae)[0], device)

    def save(self, folder: Path, copy_weights: bool) -> None:
        save_frozen([self.network], self.source, folder, _COPY, copy_weights, {}, "float32")

    @inference()
    def moments(self, pixels: np.ndarray, is_mixed: bool = False) -> Tensor:
        """(B, 2C, h, w): each latent's mean, then its deviation."""
        # Never float16, which some VAEs overflow.
        dtype = torch.bfloat16 if is_mixed and has_bfloat16(self.device) else torch.float32
        with autocast(self.device, dtype):
            images = to_unit(torch.from_numpy(pixels).to(self.device))
            posterior = self.network.encode(images).latent_dist
        return torch.cat([posterior.mean, posterior.std], dim=1).float() * self._scale

    def encode(self, pixels: np.ndarray, is_mixed: bool = False) -> np.ndarray:
        """As they are stored: (B, h, w, 2C) float16."""
        return self.moments(pixels, is_mixed).half().movedim(1, -1).cpu().numpy()

    @inference()
    def decode(self, latents: Tensor) -> np.ndarray:
        """(B, C, h, w) to (B, H, W, 3) uint8."""
        return to_pixels(self.network.decode(latents.to(self.device).float() / self._scale).sample)
