"""One long array as a few `.npy` files, which are read without loading them whole."""

from pathlib import Path

import numpy as np

_SHARD_BYTES = 128 * 2**20


class ShardWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._parts: list[np.ndarray] = []
        self._bytes = self._shards = 0

    def append(self, rows: np.ndarray) -> None:
        self._parts.append(rows)
        self._bytes += rows.nbytes
        if self._bytes >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._parts:
            path = self._folder / f"{self._name}-{self._shards:05d}.npy"
            np.save(path, np.concatenate(self._parts))
            self._parts, self._bytes, self._shards = [], 0, self._shards + 1


class ShardedArray:
    def __init__(self, folder: Path, name: str) -> None:
        paths = sorted(folder.glob(f"{name}-[0-9]*.npy"))
        self._shards = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
        self._starts = np.cumsum([0, *map(len, self._shards)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the given rows. `rows` may have any shape."""
        first = self._shards[0]
        taken = np.empty((*rows.shape, *first.shape[1:]), dtype=first.dtype)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            owned = owners == owner
            taken[owned] = self._shards[owner][rows[owned] - self._starts[owner]]
        return taken
