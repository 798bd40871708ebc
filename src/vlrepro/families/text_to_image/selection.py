"""Validation by samples, for `final_weights: samples`. The denoising loss says little of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.distributed import announce
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.engine.task import Batch, Loss
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.sampling import Conditioning, sample, while_training
from vlrepro.families.text_to_image.settings import UNetSettings
from vlrepro.families.text_to_image.task import DenoisingTask, real_images
from vlrepro.metrics.distribution import FEWEST_SAMPLES, compare
from vlrepro.metrics.pixels import neighbours
from vlrepro.nn.resize import to_pixels

_SEARCHED = 50_000  # training pictures, at most
_COPIES_TOLERATED = 0.05  # beyond the share of real pictures that count as copies


class _Validated(NamedTuple):
    losses: Tensor
    pixels: np.ndarray  # (2, B, H, W, 3): the samples, and the real pictures
    features: Tensor  # (2, B, D), likewise


@dataclass
class SampledTask:
    """Its error is the KID between samples for the validation captions and the real pictures."""

    task: DenoisingTask
    unet: UNetSettings
    key: str
    train: PreparedSplit
    valid: PreparedSplit
    device: torch.device

    def __post_init__(self) -> None:
        from vlrepro.pretrained.features import Dinov2  # it takes seconds, and is seldom wanted

        count = min(len(self.valid), self.unet.train.validation_examples or len(self.valid))
        if count < FEWEST_SAMPLES:
            raise UserError(
                f"params.yaml: {self.key}.train.final_weights is samples, which needs "
                f"{FEWEST_SAMPLES} validation images, not {count}. Raise data.valid_share or "
                f"{self.key}.train.validation_examples, or write last."
            )
        chosen, key = self.unet.selection, f"params.yaml: {self.key}.selection.dinov2"
        self.features = Dinov2(chosen.dinov2, key, chosen.dinov2_image_size, self.device).features
        self._sampling = replace(
            while_training(self.unet, chosen.steps, chosen.guidance),
            internal_guidance=chosen.internal_guidance,
            guidance_interval=chosen.guidance_interval,
            last_log_snr=chosen.last_log_snr,
        )

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        return self.task.loss(model, batch, rng)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> _Validated:
        real, small = real_images(batch["pixels"], self.unet)
        conditioning = Conditioning(batch["text"], batch["mask"], rng.keys.tolist())
        drawn = sample(model, self.unet, conditioning, self._sampling, small=small)
        pixels = to_pixels(torch.stack([drawn, real]))
        features = torch.stack([*map(self.features, pixels)])
        return _Validated(self.task.validation_step(model, batch, rng), pixels, features)

    def score(self, results: Sequence[_Validated]) -> dict[str, float]:
        losses, pixels, features = zip(*results, strict=True)
        drawn, real = torch.cat(features, dim=1)
        searched = permutation(len(self.train), "searched")[:_SEARCHED]
        if self.unet.lowres:  # KID takes its sets to be independent, as an original's copy is not
            others = map(
                self.train.pixels.take, np.array_split(searched[: len(real)], len(results))
            )
            sized = (real_images(torch.tensor(part), self.unet)[0] for part in others if len(part))
            real = torch.cat([self.features(to_pixels(part)) for part in sized])
        scores = compare(real, drawn)
        both = np.concatenate(np.concatenate(pixels, axis=1))
        found = neighbours(both, self.train.pixels.take, np.sort(searched))
        copies, real_copies = found.are_copies.reshape(2, -1).mean(1).tolist()
        if copies > real_copies + _COPIES_TOLERATED:
            announce(
                f"Warning: {copies:.0%} of the samples are copies of training pictures, against "
                f"{real_copies:.0%} of real new ones, and KID does not count that as a fault. "
                f"Lower {self.key}.train.steps, or add pictures."
            )
        return {
            **self.task.score(losses),
            "error": scores["kid"],
            **{name: scores[name] for name in ("kid", "precision", "recall")},
            "copies": copies,
        }
