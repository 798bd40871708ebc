"""The generated clips of single signs, and the batches that the classifier trains on."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.randomness import Randomness
from vlrepro.families.sign.clips import interpolate
from vlrepro.families.sign.data import download as download_clips
from vlrepro.families.sign.isolated.model import ClassifierConfig, plain_features
from vlrepro.families.sign.isolated.settings import AugmentSettings, Params
from vlrepro.families.sign.poses import Poses, random_affine, warped_times
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.signer import GLOSSES

UNKNOWN = -100  # the label of a sign that training lacks. It counts as wrong
_CACHED_POINTS = 2**25


def download(params: Params) -> None:
    """Run the shared `download`, with a generated signer who makes one sign in each clip."""
    download_clips(params, [(gloss, None) for gloss in GLOSSES])


class ClipDataset:
    """Gives `frames` of (B, max_frames, joints, channels), and their `labels`."""

    def __init__(
        self, split: ClipSplit, config: ClassifierConfig, augment: AugmentSettings | None
    ) -> None:
        self.split, self.poses, self.augment = split, config.poses, augment
        numbers = {sign: number for number, sign in enumerate(config.signs)}
        self.labels = np.array([numbers.get(gloss, UNKNOWN) for gloss in split.glosses], np.int64)
        largest = max((clip[..., 0].size for clip in split.clips), default=1)
        self._pose = lru_cache(_CACHED_POINTS // largest)(self._normalised)

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        frames = list(map(self._features, rows.tolist(), rng.keys.tolist()))
        return {
            "frames": torch.from_numpy(np.stack(frames)),
            "labels": torch.from_numpy(self.labels[rows]),
        }

    def _normalised(self, row: int) -> np.ndarray:
        return self.poses.normalised(self.split.clips[row], self.split.rows[row].signer)

    def _features(self, row: int, key: int) -> np.ndarray:
        if self.augment is None:
            return plain_features(self._pose(row), self.poses)
        rng = np.random.default_rng(key)
        return augmented_features(self._pose(row), self.poses, self.augment, rng)


def augmented_features(
    pose: np.ndarray, poses: Poses, settings: AugmentSettings, rng: np.random.Generator
) -> np.ndarray:
    """Do as `plain_features`, but trim both ends, warp the time and transform the space."""
    count = poses.settings.max_frames
    head, tail = rng.uniform(0, settings.trim, 2)
    times = warped_times(count, count, settings.warp, rng)
    fractions = head + (1 - head - tail) * times / (count - 1)
    pose = random_affine(interpolate(pose, fractions * (len(pose) - 1)), settings, rng)
    return poses.features(pose)[:, poses.joints]
