"""Measures on pixels, (N, H, W, 3) uint8: PSNR, SSIM, and copies of training images."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.nn.resize import resized

_SIDE = 32
_COPY_SIDE = 16  # at which a softened copy still counts
_NEIGHBOURS = 10  # or a picture with a near-duplicate could be copied unnoticed
_COPY_RATIO = 1 / 3  # Yoon et al. 2023
_CHUNK = 256


def psnr(pixels: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return the PSNR in decibels, (N,). An exact copy gets that of rounding to 8 bits."""
    errors = np.square(pixels.astype(np.float32) - real).mean((1, 2, 3), dtype=np.float64)
    return 10 * np.log10(255**2 / errors.clip(min=1 / 12))


def ssim(pixels: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return the SSIM (Wang et al. 2004), (N,), with a Gaussian window of 11 px and no padding."""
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
    """Shrink images by area averaging, to (N, 3 · side²) in [0, 1]."""
    return torch.cat(
        [
            F.adaptive_avg_pool2d(part.permute(0, 3, 1, 2).float() / 255, side).flatten(1)
            for part in torch.from_numpy(pixels).split(64)
        ]
    )


@dataclass(frozen=True)
class Neighbours:
    """Each image's nearest training image, (N,) each. Distances are RMS, from 0 to 1."""

    rows: np.ndarray  # of the nearest training picture
    distances: np.ndarray
    are_copies: np.ndarray


def _views(pixels: np.ndarray) -> list[Tensor]:
    """Return fine and coarse thumbnails, scaled so that their distances are root mean squares."""
    sides = (min(side, pixels.shape[1]) for side in (_SIDE, _COPY_SIDE))
    return [thumbnails(pixels, side).double() / (3 * side**2) ** 0.5 for side in sides]


def neighbours(
    pixels: np.ndarray, take: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
) -> Neighbours:
    """Find each image's nearest training image, among those that `take` gives for `rows`."""
    nearest, least = np.zeros(len(pixels), dtype=np.int64), np.full(len(pixels), math.inf)
    queries, coarse = _views(pixels), torch.empty(len(pixels), 0, dtype=torch.float64)
    for start in range(0, len(rows), _CHUNK):
        part = rows[start : start + _CHUNK]
        others = take(part)
        if others.shape[1] != pixels.shape[1]:
            others = resized(others, pixels.shape[1])
        fine, more = map(torch.cdist, queries, _views(others))
        closest, columns = (each.numpy() for each in fine.min(1))
        nearest, least = np.where(closest < least, part[columns], nearest), np.fmin(closest, least)
        coarse = torch.cat([coarse, more], dim=1).sort().values[:, :_NEIGHBOURS]
    # Blur brings a picture nearer to all others, so the distance alone would not tell.
    return Neighbours(nearest, least, (coarse[:, 0] <= _COPY_RATIO * coarse[:, 1:].mean(1)).numpy())
