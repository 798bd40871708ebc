"""Measures on pixels, (N, H, W, 3) uint8."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def psnr(pixels: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(N,) in decibels. An exact copy gets the figure for rounding to 8 bits, not infinity."""
    errors = np.square(pixels.astype(np.float32) - real).mean((1, 2, 3), dtype=np.float64)
    return 10 * np.log10(255**2 / errors.clip(min=1 / 12))


def thumbnails(pixels: np.ndarray, side: int = 16) -> Tensor:
    """(N, 3 · side²) in [0, 1], shrunk by area averaging."""
    return torch.cat(
        [
            F.adaptive_avg_pool2d(part.permute(0, 3, 1, 2).float() / 255, side).flatten(1)
            for part in torch.from_numpy(pixels).split(64)
        ]
    )
