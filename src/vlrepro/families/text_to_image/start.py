"""The picture that a U-Net starts from (SDEdit, Meng et al. 2022), and what of it must stay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.nn.resize import resize, to_unit


@dataclass(frozen=True)
class Start:
    images: Tensor  # (B, 3, H, W) in [-1, 1]
    strength: float
    is_kept: Tensor  # (B, 1, H, W)

    @classmethod
    def of(cls, pixels: np.ndarray, strength: float, mask: np.ndarray | None) -> Self:
        is_kept = np.zeros(pixels.shape[:2], bool) if mask is None else ~mask
        return cls(to_unit(torch.tensor(pixels))[None], strength, torch.tensor(is_kept)[None, None])

    def at(self, side: int) -> Self:
        """A small pixel is kept if all of it is, and holds nothing of what lay under the mask."""
        is_kept = F.adaptive_max_pool2d((~self.is_kept).float(), side) == 0
        weights = self.is_kept / 2  # halved, since resizing overshoots and then clamps at 1
        outside = (resize(weights * self.images, side) / resize(weights, side)).clamp(-1, 1)
        return type(self)(outside.where(is_kept, resize(self.images, side)), self.strength, is_kept)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.images.to(device), self.strength, self.is_kept.to(device))

    def kept_in(self, estimate: Tensor) -> Tensor:
        return self.images.where(self.is_kept, estimate)

    def guided(self, denoise: Callable[[Tensor], Tensor], noisy: Tensor) -> Tensor:
        """Reconstruction guidance (Ho et al. 2022), without which a patch ignores its border."""
        with torch.enable_grad():
            estimate = denoise(noisy := noisy.detach().requires_grad_())
            error = ((self.images - estimate) * self.is_kept).square().sum()
            (slope,) = torch.autograd.grad(error, noisy)
        return (estimate.detach() - slope).clamp(-1, 1)


def agreeing(estimate: Tensor, small: Tensor) -> Tensor:
    """Moved so that it shrinks to `small`, as in DDNM (Wang et al. 2023)."""
    half_missing = (small - resize(estimate, small.shape[-1])) / 2
    return (estimate + 2 * resize(half_missing, estimate.shape[-1])).clamp(-1, 1)
