"""Scores reconstructions and samples on held-out images. Every score comes with a baseline."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.prepared import Images
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.engine.sharing import shared_map
from vlrepro.families.autoencoder.coding import Coder, Model
from vlrepro.families.autoencoder.settings import Corruption
from vlrepro.families.autoencoder.task import from_images, reconstruction_loss
from vlrepro.io.progress import in_batches
from vlrepro.metrics.distribution import compare, f_scores
from vlrepro.metrics.pixels import neighbours, psnr, ssim

_IMAGES_FOR_THE_MEAN, _IMAGES_FOR_COPIES = 4096, 500


def mean_image(coder: Coder, train: Images) -> Tensor:
    """(1, C, H, W) in [0, 1]."""
    rows = permutation(len(train), "mean")[:_IMAGES_FOR_THE_MEAN]
    parts = np.array_split(rows, -(-len(rows) // coder.batch_size))
    sums = [coder.images(train.take(part)).sum(0) for part in parts]
    return torch.stack(sums).sum(0, keepdim=True) / len(rows)


def _measured(
    coder: Coder,
    images: Images,
    mean: Tensor,
    corruption: Corruption,
    border: int,
    rows: np.ndarray,
) -> dict[str, tuple[float | None, np.ndarray, np.ndarray]]:
    """By answer: its summed loss, and each image's PSNR and SSIM."""
    settings, inner = coder.settings, slice(border, coder.network.side - border)
    window, clean = (slice(None), inner, inner, slice(settings.channels)), images.take(rows)
    given, targets = coder.corrupted(clean, rows, corruption), coder.images(clean)
    logits = {
        "model": coder.logits(coder.encode(given)),
        "mean_image": mean.logit(1e-4).expand_as(targets),
    }
    losses = {
        n: reconstruction_loss(out, targets, settings.loss).item() for n, out in logits.items()
    }
    answers = {name: from_images(out.sigmoid())[window] for name, out in logits.items()}
    if corruption.kind != "none":
        answers["input"] = given[window]
    return {
        name: (losses.get(name), psnr(answer, clean[window]), ssim(answer, clean[window]))
        for name, answer in answers.items()
    }


def score_reconstructions(
    coder: Coder, held_out: Images, mean: Tensor, corruption: Corruption, border: int
) -> dict[str, Any]:
    """Against the clean images: the model's answer, the mean image, and any corrupted input."""
    losses: dict[str, float] = defaultdict(float)
    psnrs: dict[str, list[float]] = defaultdict(list)
    ssims: dict[str, list[float]] = defaultdict(list)
    batches = map(np.array, in_batches(range(len(held_out)), coder.batch_size, "Reconstructing"))
    for found in shared_map(partial(_measured, coder, held_out, mean, corruption, border), batches):
        for name, (loss, each_psnr, each_ssim) in found.items():
            if loss is not None:
                losses[name] += loss / len(held_out)
            psnrs[name] += list(each_psnr)
            ssims[name] += list(each_ssim)
    return {
        name: {
            **({"loss": losses[name]} if name in losses else {}),
            "psnr": float(np.mean(values)),
            "pooled_psnr": float(-10 * np.log10(np.mean(10 ** (np.array(values) / -10)))),
            "ssim": float(np.mean(ssims[name])),
        }
        for name, values in psnrs.items()
    }


def sets_to_compare(
    model: Model, train: Images, held_out: Images, count: int, seed: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """`count` real images, and as many of each kind. Real training images are the floor."""
    real = held_out.take(permutation(len(held_out), "held out")[:count])
    encoded, rng = model.coder.encode(real), Randomness.of(range(count), "samples", seed)
    midpoints = model.latents.between(encoded, encoded.roll(1, 0), 0.5)
    sets = {
        "reconstructions": model.coder.decode(encoded),
        **{str(sampler): model.draw(sampler, rng) for sampler in model.samplers},
        "interpolations": model.coder.decode(midpoints),
    }
    return real, {**sets, "real_floor": train.take(permutation(len(train), "floor")[:count])}


def score_copying(sets: Mapping[str, np.ndarray], train: Images) -> dict[str, dict[str, float]]:
    """For each set, the median distance to the nearest training image, and the share of copies."""
    pixels = np.concatenate([each[:_IMAGES_FOR_COPIES] for each in sets.values()])
    found = neighbours(pixels, train.take, np.arange(len(train)))
    distances, copies = (
        each.reshape(len(sets), -1) for each in (found.distances, found.are_copies)
    )
    return {
        "nearest_training_image": dict(zip(sets, np.median(distances, 1).tolist(), strict=True)),
        "copies": dict(zip(sets, copies.mean(1).tolist(), strict=True)),
    }


def score_sets(
    real: np.ndarray, sets: dict[str, np.ndarray], describe: Callable[[np.ndarray], Tensor]
) -> dict[str, Any]:
    theirs, features = describe(real), {name: describe(pixels) for name, pixels in sets.items()}
    return {name: compare(theirs, ours) | f_scores(theirs, ours) for name, ours in features.items()}
