"""Finds copies of images by the Hamming distance of codes, and scores that beside a hash."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.fft import dctn

from vlrepro.engine.randomness import Randomness

_MOST_CROP, _SCALES, _QUALITY = 0.05, (0.6, 1.6), 50  # the first is of each edge
_HASHED_SIDE, _USUAL_HASH_BITS = 32, 64


def hamming_distances(bits: np.ndarray, among: np.ndarray) -> np.ndarray:
    """(N, M), between rows of 0 and 1."""
    first, second = (2 * each.astype(np.float32) - 1 for each in (bits, among))
    return ((bits.shape[1] - first @ second.T) / 2).astype(np.int32)


def perceptual_hashes(pixels: np.ndarray, bits: int) -> np.ndarray:
    """pHash: which of the lowest frequencies of a grey thumbnail lie above their median."""
    size = _HASHED_SIDE, _HASHED_SIDE
    grey = np.array([Image.fromarray(each).convert("L").resize(size) for each in pixels])
    lowest = np.argsort(np.indices(size).max(0).ravel(), kind="stable")[:bits]
    values = dctn(grey.astype(np.float64), axes=(1, 2)).reshape(len(grey), -1)[:, lowest]
    return values > np.median(values, axis=1, keepdims=True)


def altered(pixels: np.ndarray) -> np.ndarray:
    """Slightly cropped, resized and saved as JPEG, then brought back to their size."""
    rng, side, copies = Randomness.of(range(len(pixels)), "copies"), pixels.shape[1], []
    edges = np.stack([rng.uniform(f"edge {n}") for n in range(4)], 1) * _MOST_CROP * side
    sides = np.interp(rng.uniform("scale"), (0, 1), _SCALES) * side
    for each, (left, top, right, bottom), new in zip(pixels, edges.tolist(), sides, strict=True):
        box = left, top, side - right, side - bottom
        copy = Image.fromarray(each).resize((round(new),) * 2, box=box)
        copy.save(file := io.BytesIO(), "JPEG", quality=_QUALITY)
        copies.append(np.asarray(Image.open(file).resize((side, side))))
    return np.stack(copies)


def score_search(
    pixels: np.ndarray, encode: Callable[[np.ndarray], np.ndarray]
) -> dict[str, float]:
    """The share of altered copies whose nearest is their original. A tie is drawn by lot."""
    both = pixels, altered(pixels)
    codes = {"model": [*map(encode, both)]}
    for name, bits in {"phash": _USUAL_HASH_BITS, "long_phash": codes["model"][0].shape[1]}.items():
        codes[name] = [perceptual_hashes(each, bits) for each in both]
    scores = {}
    for name, (originals, copies) in codes.items():
        distances = hamming_distances(copies, originals)
        is_nearest = distances == distances.min(1, keepdims=True)
        scores[name] = float(np.mean(is_nearest.diagonal() / is_nearest.sum(1)))
    return scores
