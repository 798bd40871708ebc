"""Antialiased cubic resizing by resize-right, and the fixed scaling between bytes and [-1, 1]."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from resize_right import resize as resize_right
from torch import Tensor

from vlrepro.nn.layers import without_autocast

# For each way to fit an image: whether it crops, and whether it may enlarge.
_FITS = {"crop": (True, True), "pad": (False, True), "frame": (False, False)}
MOST_SHRINKING = 4
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # each channel's mean, and its deviation


@lru_cache(maxsize=64)
def _weights(old: int, new: int, device: torch.device) -> Tensor:
    """Return the matrix (new, old) of resizing, which is linear, by resizing the identity."""
    # The default padding is black, which darkens the borders. Mirroring needs room to mirror in.
    padding = "reflect" if min(old, new) > 2 else "edge"
    identity = np.eye(old, dtype=np.float32)
    matrix = resize_right(identity, out_shape=(new, old), pad_mode=padding)
    with torch.inference_mode(False):
        return torch.tensor(matrix, dtype=torch.float32, device=device)


def resize(images: Tensor, height: int, width: int | None = None) -> Tensor:
    """Resize (..., H, W) in [-1, 1]. Cubic filters overshoot, so the result is clamped."""
    width = width or height
    if images.shape[-2:] == (height, width):
        return images
    rows = _weights(images.shape[-2], height, images.device)
    columns = _weights(images.shape[-1], width, images.device)
    with without_autocast(images):
        return (rows @ (images.float() @ columns.T)).clamp(-1, 1)


def to_unit(pixels: Tensor) -> Tensor:
    """Convert (..., H, W, 3) uint8 to (..., 3, H, W) in [-1, 1]."""
    planes = pixels.movedim(-1, -3).to(
        torch.float32, copy=True, memory_format=torch.contiguous_format
    )
    return planes.div_(127.5).sub_(1)


def to_pixels(images: Tensor) -> np.ndarray:
    """Convert (..., 3, H, W) in [-1, 1] to (..., H, W, 3) uint8."""
    scaled = ((images.float().clamp(-1, 1) + 1) * 127.5).round().byte()
    return scaled.movedim(-3, -1).contiguous().cpu().numpy()


def resized(pictures: Iterable[np.ndarray | Tensor], side: int) -> np.ndarray:
    """Resize images to (N, side, side, 3) uint8, one at a time, since they may be large."""
    return np.stack([to_pixels(resize(to_unit(torch.as_tensor(p)), side)) for p in pictures])


def to_square(image: Image.Image, side: int, fit: str, background: tuple[int, ...]) -> np.ndarray:
    return to_shape(image, (side, side), fit, background)


def to_shape(
    image: Image.Image, shape: tuple[int, int], fit: str, background: tuple[int, ...]
) -> np.ndarray:
    """Fit an image into (*shape, 3) uint8, keeping its aspect ratio.

    `crop` keeps its middle, `pad` puts all of it on the background, and `frame` pads but never
    enlarges.
    """
    rows, columns = shape
    crops, enlarges = _FITS[fit]
    if crops:
        most = min(image.height / rows, image.width / columns)
        kept = [max(1, round(most * length)) for length in (columns, rows)]
        left, top = (image.width - kept[0]) // 2, (image.height - kept[1]) // 2
        image = image.crop((left, top, left + kept[0], top + kept[1]))
    scale = min(Fraction(rows, image.height), Fraction(columns, image.width))
    scale = scale if enlarges else min(scale, Fraction(1))
    width, height = (max(1, round(scale * length)) for length in image.size)
    if crops:
        height, width = shape
    top, left = (rows - height) // 2, (columns - width) // 2
    if MOST_SHRINKING * scale < 1:
        # Averaging areas first keeps a 50-megapixel photograph from taking gigabytes.
        image = image.resize(
            (MOST_SHRINKING * width, MOST_SHRINKING * height), Image.Resampling.BOX
        )
    canvas = np.full((*shape, 3), background, dtype=np.uint8)
    resized = resize(to_unit(torch.from_numpy(np.array(image))), height, width)
    canvas[top : top + height, left : left + width] = to_pixels(resized)
    return canvas
