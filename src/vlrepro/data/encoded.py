"""`data/encoded`: each caption's token vectors, end to end without padding, in float16."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.shards import ShardedArray, ShardWriter
from vlrepro.files import read_manifest


def write_encoded(folder: Path, split: str, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Store batches of vectors (B, L, D) and masks (B, L), and their per-feature statistics."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = ShardWriter(folder, split)
    lengths: list[int] = []
    sums = np.zeros(1)
    for vectors, mask in batches:
        tokens = vectors[mask].cpu().numpy().astype(np.float64)
        writer.append(tokens.astype(np.float16))
        lengths += mask.sum(1).tolist()
        sums = sums + np.stack([tokens.sum(0), np.square(tokens).sum(0)])
    writer.flush()
    np.save(folder / f"{split}-lengths.npy", np.array(lengths, dtype=np.int32))
    if split == "train":
        mean, mean_square = sums / sum(lengths)
        deviation = np.sqrt((mean_square - mean**2).clip(min=1e-8))
        np.save(folder / "statistics.npy", np.stack([mean, deviation]).astype(np.float32))


class EncodedSplit:
    def __init__(self, folder: Path, split: str) -> None:
        read_manifest(folder / "manifest.json", "Run `dvc repro encode` first.")
        self._tokens = ShardedArray(folder, split)
        self._lengths = np.load(folder / f"{split}-lengths.npy").astype(np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        # Of the training tokens: (D,) each.
        self.mean, self.deviation = torch.from_numpy(np.load(folder / "statistics.npy"))

    def take(self, captions: np.ndarray) -> tuple[Tensor, Tensor]:
        """Vectors (B, L, D) and mask (B, L), as long as the longest of these captions."""
        lengths = self._lengths[captions, None]
        positions = np.arange(lengths.max())
        # Padding repeats the last token; the mask hides it.
        rows = self._starts[captions, None] + np.minimum(positions, lengths - 1)
        return torch.from_numpy(self._tokens.take(rows)), torch.from_numpy(positions < lengths)
