"""The finish line: samples that are like real pictures, and in the class that was asked for."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fashion import Classifier
from project import Project
from vlrepro.data.encoded import Pairs
from vlrepro.engine.randomness import permutation
from vlrepro.metrics.distribution import kernel_distance
from vlrepro.pretrained.features import Dinov2

MOST_KID, LEAST_RIGHT = 10, 0.75


@dataclass(frozen=True)
class Score:
    kid: float
    right: float  # the share of pictures in the class that was asked for
    images: int

    @property
    def shortfall(self) -> float:
        """At most 1 past the finish line."""
        return max(self.kid / MOST_KID, (1 - self.right) / (1 - LEAST_RIGHT))


class Judge:
    """Each caption is a class. `captions` are those of the split's pictures, shuffled."""

    def __init__(self, project: Project, split: str) -> None:
        settings, train = project.params.evaluate, project.splits["train"]
        self._describe = Dinov2(settings.dinov2, "", settings.dinov2_image_size, project.device)
        self._names = sorted(set(train.prepared.captions()))
        self.classify = Classifier(
            *self._read(train, permutation(len(train), "judge")[: Classifier.PICTURES])
        )
        self.split = project.splits[split]
        rows = permutation(len(self.split), "judge")
        self.captions = self.split.prepared.first_caption[rows]
        self._real, self._classes = self._read(self.split, rows)

    def _read(self, split: Pairs, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        captions = map(split.prepared.caption, split.prepared.first_caption[rows])
        classes = torch.tensor([*map(self._names.index, captions)])
        return self._describe(split.pixels(rows).numpy()), classes

    def score(self, pixels: np.ndarray) -> Score:
        """Of pictures for the first of `captions`."""
        features = self._describe(pixels)
        right = (self.classify(features) == self._classes[: len(pixels)]).float().mean()
        return Score(kernel_distance(self._real, features).value, float(right), len(pixels))
