"""Prepared images with their encoded captions, as training examples."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.encoded import Encodings
from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch


class Pairs:
    """An example is an image. If it has several captions, each visit draws one."""

    def __init__(self, prepared: Path, encodings: Encodings, split: str) -> None:
        self.prepared = PreparedSplit(prepared, split)
        self.encoded = encodings.of(split, self.prepared)

    def __len__(self) -> int:
        return len(self.prepared)

    def pixels(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.prepared.pixels.take(rows))

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        return {"pixels": self.pixels(rows), **self.captions(rows, rng)}

    def captions(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        choice = rng.below("caption", self.prepared.caption_counts[rows])
        return self.encoded.batch(self.prepared.first_caption[rows] + choice)

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        """With `pixels`, `text` and `mask`."""
        return self.encoded.to_device(batch, device)
