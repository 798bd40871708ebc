"""Reads one split of `data/prepared`."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from vlrepro.data.shards import ShardedArray
from vlrepro.files import read_manifest


class PreparedSplit:
    """Captions are numbered through the split: image i has those from `first_caption[i]` on."""

    def __init__(self, folder: Path, split: str) -> None:
        manifest = read_manifest(folder / "manifest.json", "Run `dvc repro preprocess` first.")
        self.credit: str | None = manifest["credit"]
        self.pixels = ShardedArray(folder, split)  # (N, H, W, 3) uint8
        captions = pq.read_table(folder / f"{split}.parquet")["captions"].combine_chunks()
        self._captions = captions.flatten()
        self.caption_counts = captions.value_lengths().to_numpy().astype(np.int64)
        self.first_caption = np.cumsum(self.caption_counts) - self.caption_counts

    def __len__(self) -> int:
        return len(self.caption_counts)

    def captions(self) -> list[str]:
        return self._captions.to_pylist()

    def caption(self, number: int) -> str:
        return self._captions[int(number)].as_py()

    def image_of_caption(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.caption_counts)
