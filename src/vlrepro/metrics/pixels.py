"""Measures on pixels, (N, H, W, 3) uint8."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def psnr(pixels: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(N,) in decibels. An exact copy gets the figure for rounding to 8 bits, not infinity."""
    errors = np.square(pixels.astype(np.float32) - real).mean((1, 2, 3), dtype=np.float64)
    return 10 * np.log10(255**2 / errors.clip(min=1 / 12))


def ssim(pixels: np.ndarray, real: np.ndarray) -> np.ndarray:
    """(N,), as in Wang et al. 2004: a Gaussian window of 11 px that stays inside the image."""
    window = torch.exp(-torch.arange(-5, 6, dtype=torch.float64).square() / (2 * 1.5**2))
    x, y = (torch.tensor(each, dtype=torch.float64) / 255 for each in (pixels, real))

    def local(values: Tensor) -> Tensor:
        return (values.unfold(1, 11, 1) @ window).unfold(2, 11, 1) @ window / window.sum() ** 2

    product, squares = local(x) * local(y), local(x).square() + local(y).square()
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local(x * y) - product) + 0.03**2) / (
        local(x * x + y * y) - squares + 0.03**2
    )
    return (light * structure).mean((1, 2, 3)).numpy()


def thumbnails(pixels: np.ndarray, side: int = 16) -> Tensor:
    """(N, 3 · side²) in [0, 1], shrunk by area averaging."""
    return torch.cat(
        [
            F.adaptive_avg_pool2d(part.permute(0, 3, 1, 2).float() / 255, side).flatten(1)
            for part in torch.from_numpy(pixels).split(64)
        ]
    )
