"""Encoded images and trees as batches. An image's captions share its row, and so its work."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.image_features import Features
from vlrepro.data.shards import RaggedArray
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.families.captioner.trees import Order, pack, reordered

_PARALLEL_SHARE = 0.75  # of the mixed order's examples


class Distinct:
    """Trees in a decoder's order, each once, so that equal captions tie exactly."""

    def __init__(self, settings: DecoderSettings) -> None:
        self.trees: list[np.ndarray] = []
        self._settings, self._numbers = settings, dict[bytes, int]()

    def add(self, tree: np.ndarray) -> int:
        tree = reordered(tree, self._settings.scoring_order, self._settings.labels)
        number = self._numbers.setdefault(tree.tobytes(), len(self.trees))
        if number == len(self.trees):
            self.trees.append(tree)
        return number


class TrainingDataset:
    """An example is an image with up to `captions_per_example` of its captions.

    An image with more is several examples, so an epoch sees every caption once.
    """

    def __init__(
        self, features: Features, trees: RaggedArray, counts: np.ndarray, settings: DecoderSettings
    ) -> None:
        """Image i has the next `counts[i]` of the trees."""
        self._features, self._trees, self._settings = features, trees, settings
        parts, ends = -(-counts // settings.captions_per_example), np.cumsum(counts)
        self._images = np.repeat(np.arange(len(counts)), parts)
        turns = np.arange(parts.sum()) - (np.cumsum(parts) - parts)[self._images]
        starts = (ends - counts)[self._images] + turns
        self._captions = np.stack([starts, ends[self._images], parts[self._images]], axis=1)

    def __len__(self) -> int:
        return len(self._images)

    def _orders(self, rng: Randomness) -> list[Order]:
        if self._settings.order != "mixed":
            return [self._settings.order] * len(rng.keys)
        draws = rng.uniform("order").tolist()
        return ["parallel" if draw < _PARALLEL_SHARE else "sequential" for draw in draws]

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        settings = self._settings
        groups = [
            [reordered(self._trees[number], order, settings.labels) for number in range(*span)]
            for span, order in zip(self._captions[rows], self._orders(rng), strict=True)
        ]
        batch = {**self._features.batch(self._images[rows]), **pack(groups)}
        if settings.writes:
            ends = batch["lengths"].cumsum(0)
            batch["is_last"] = torch.isin(torch.arange(1, int(ends[-1]) + 1), ends)
        if settings.blind_share:
            batch["blind"] = rng.uniform("blind") < settings.blind_share
        return batch

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        return self._features.to_device(batch, device)


@dataclass(frozen=True)
class ValidationDataset:
    """An example is an image with its items: tree numbers, the true one and then any false ones."""

    features: Features
    trees: RaggedArray
    items: Sequence[tuple[int, Sequence[Sequence[int]]]]  # each image with its own
    settings: DecoderSettings

    def __len__(self) -> int:
        return len(self.items)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        groups, choices, before = [], [], 0
        images, items = zip(*(self.items[row] for row in rows), strict=True)
        for group in items:
            distinct = Distinct(self.settings)
            choices += [[before + distinct.add(self.trees[n]) for n in item] for item in group]
            groups.append(distinct.trees)
            before += len(distinct.trees)
        most = max(map(len, choices))
        padded = torch.tensor([item + [-1] * (most - len(item)) for item in choices])
        return {**self.features.batch(np.array(images)), **pack(groups), "choices": padded}

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        return self.features.to_device(batch, device)
