"""Images' tokens from the frozen encoder: stored in `data/encoded`, or computed when wanted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.data.prepared import Images
from vlrepro.data.shards import ShardedArray, ShardWriter
from vlrepro.engine.device import send_all
from vlrepro.engine.sharing import shared_map
from vlrepro.io.progress import in_batches
from vlrepro.pretrained.image_encoders import ImageEncoder


def pooled(tokens: Tensor) -> Tensor:
    """Pool (B, 2, P, D) to (B, 4 D): each block's first token, and the mean of its others."""
    normed = F.layer_norm(tokens.float(), tokens.shape[-1:])
    return torch.cat([normed[:, :, 0], normed[:, :, 1:].mean(2)], 1).flatten(1)


class Features(ABC):
    """The tokens of a set of images, by row."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Tensor:
        """Return the tokens (B, 2, P, D) in float16, on the CPU."""

    def batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Return a batch for the engine. After `to_device`, it has the tokens as `features`."""
        return {"features": self.take(rows)}

    def to_device(self, batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        return send_all(batch, device)


class StoredFeatures(Features):
    def __init__(self, folder: Path, name: str) -> None:
        self._tokens = ShardedArray(folder, f"{name}-features")

    def take(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self._tokens.take(rows))


class ComputedFeatures(Features):
    def __init__(self, images: Images, encoder: ImageEncoder) -> None:
        self._images, self._encoder = images, encoder

    def take(self, rows: np.ndarray) -> Tensor:
        return self._encoder.encode(self._images.take(rows)).cpu()

    def batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        return {"pixels": torch.from_numpy(self._images.take(rows))}

    def to_device(self, batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        there = send_all(batch, device)
        features = self._encoder.encode(there.pop("pixels"))
        return {**there, "features": features}


def write_features(
    folder: Path, name: str, images: Images, encoder: ImageEncoder, batch_size: int
) -> None:
    """Encode `images` on all devices, and store the tokens for `StoredFeatures`."""
    writer = ShardWriter(folder, f"{name}-features")
    batches = map(np.array, in_batches(range(len(images)), batch_size, f"Encoding {name} images"))
    for features in shared_map(ComputedFeatures(images, encoder).take, batches):
        writer.append(features.numpy())
    writer.close()
