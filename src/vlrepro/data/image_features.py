"""Images' tokens from the frozen encoder: stored in `data/encoded`, or computed when wanted."""

import threading
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.image_encoder import ImageEncoder
from vlrepro.data.prepared import Images
from vlrepro.data.shards import ShardedArray, ShardWriter
from vlrepro.io.progress import in_batches


class Features(Protocol):
    def take(self, rows: np.ndarray) -> Tensor:
        """(B, 2, P, D) float16, on the CPU."""


def write_features(
    folder: Path, name: str, images: Images, encoder: ImageEncoder, batch_size: int
) -> None:
    writer = ShardWriter(folder, f"{name}-features")
    for rows in in_batches(range(len(images)), batch_size, f"Encoding {name} images"):
        writer.append(encoder.encode(images.take(np.array(rows))).cpu().numpy())
    writer.close()


class StoredFeatures:
    def __init__(self, folder: Path, name: str) -> None:
        self._tokens = ShardedArray(folder, f"{name}-features")

    def take(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._tokens.take(rows))


class ComputedFeatures:
    _turn = threading.Lock()  # the loading thread and validation share one encoder

    def __init__(self, images: Images, encoder: ImageEncoder) -> None:
        self._images, self._encoder = images, encoder

    def take(self, rows: np.ndarray) -> Tensor:
        pixels = self._images.take(rows)
        with self._turn:
            return self._encoder.encode(pixels).cpu()
