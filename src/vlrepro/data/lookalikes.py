"""Finds images that are copies of others, also after resizing or compressing."""

import numpy as np
import torch
from PIL import Image

SIDE = 12
_MOST_DIFFERENCE = 4  # root mean square, in levels of 255
_MOST_OF_CONTRAST = 0.2  # or all sparse drawings on white would be copies of each other
_BLOCK = 4096


def thumbnail(image: Image.Image) -> np.ndarray:
    """(SIDE × SIDE × 3,) uint8, of the whole image."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)).ravel()


def has_lookalike(thumbnails: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(N,) bool."""
    found = np.zeros(len(thumbnails), dtype=bool)
    for start in range(0, len(thumbnails), _BLOCK):
        # Centred, the sums are whole numbers below 2^24, which float32 holds exactly.
        block = torch.tensor(thumbnails[start : start + _BLOCK], dtype=torch.float32) - 128
        contrast = block.unflatten(1, (-1, 3)).var(1).mean(1).sqrt()
        limit = (_MOST_OF_CONTRAST * contrast).clamp(max=_MOST_DIFFERENCE)
        for other in range(0, len(among), _BLOCK):
            others = torch.tensor(among[other : other + _BLOCK], dtype=torch.float32) - 128
            squares = block.square().sum(1)[:, None] + others.square().sum(1) - 2 * block @ others.T
            is_near = squares.amin(1) <= limit**2 * block.shape[1]
            found[start : start + _BLOCK] |= is_near.numpy()
    return found
