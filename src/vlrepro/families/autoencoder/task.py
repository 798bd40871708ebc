"""The objective: the clean image, from the code of a corrupted one."""

from dataclasses import dataclass
from typing import assert_never

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, MeanLossTask
from vlrepro.families.autoencoder.settings import Corruption, NetworkSettings


@dataclass(frozen=True)
class ReconstructionTask(MeanLossTask):
    """Reconstruct each image from a corrupted copy. A VAE also pays for its KL divergence."""

    settings: NetworkSettings
    corruption: Corruption

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        settings = self.settings
        is_vae = settings.kind == "vae"
        images = to_images(batch["pixels"], settings.channels)
        noise = rng.normal("code", [settings.code_length], images.device) if is_vae else None
        logits, (code, measure) = model(corrupt(images, self.corruption, rng), noise)
        error = reconstruction_loss(logits, images, settings.loss)
        outputs = {"images": images, "logits": logits, "code": code}
        if not is_vae:
            return Loss(error, len(images), {"quantisation_error": measure.sum()}, outputs)
        total = error + settings.kl_weight / settings.code_length * measure.sum()
        return Loss(total, len(images), {"reconstruction": error, "kl": measure.sum()}, outputs)


def reconstruction_loss(logits: Tensor, images: Tensor, kind: str) -> Tensor:
    """Return the squared error or the cross-entropy, summed over all pixels of all images."""
    if kind == "squared":
        return (logits.sigmoid() - images).square().sum()
    return F.binary_cross_entropy_with_logits(logits, images, reduction="sum")


def to_images(pixels: Tensor, channels: int) -> Tensor:
    """Convert (B, H, W, 3) uint8 to (B, C, H, W) in [0, 1]. A grey image's channels are equal."""
    return (pixels[..., :channels] / 255).movedim(-1, 1)


def corrupt(images: Tensor, corruption: Corruption, rng: Randomness) -> Tensor:
    """Add noise to images (B, C, H, W) in [0, 1], or blank out a random square of each."""
    match corruption.kind:
        case "none":
            return images
        case "noise":
            noise = rng.normal("corruption", images.shape[1:], images.device)
            return (images + corruption.amount * noise).clamp(0, 1)
        case "blank":
            return _blank_squares(images, corruption.amount, rng)
        case _:
            assert_never(corruption.kind)


def _blank_squares(images: Tensor, share: float, rng: Randomness) -> Tensor:
    """Set a random square of each image to 0, with that `share` of its area."""
    side = images.shape[-1]
    extent = round(side * share**0.5)
    starts = np.stack([rng.below(edge, side - extent + 1) for edge in ("top", "left")])
    offsets = torch.arange(side) - torch.from_numpy(starts)[..., None]  # (2, B, side)
    rows, columns = send((offsets >= 0) & (offsets < extent), images.device)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
