"""One long array as a few `.npy` files, which are written and read a part at a time."""

from pathlib import Path
from typing import IO, Any

import numpy as np

_SHARD_BYTES = 128 * 2**20


class ShardWriter:
    """Writes an array in shards. What one `append` brings stays in one shard."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._file: IO[bytes] | None = None
        self._header: dict[str, Any] = {}
        self._shards = 0

    def append(self, rows: np.ndarray) -> None:
        if self._file is None:
            self._file = (self._folder / f"{self._name}-{self._shards:05d}.npy").open("wb")
            self._header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(rows[:0]))
            np.lib.format.write_array_header_1_0(self._file, self._header)
        self._file.write(rows.tobytes())
        self._header["shape"] = (self._header["shape"][0] + len(rows), *rows.shape[1:])
        if self._file.tell() >= _SHARD_BYTES:
            self.flush()

    def close(self) -> None:
        self.flush()

    def flush(self) -> None:
        if self._file is not None:
            self._file.seek(0)  # the format leaves room in the header for the length to grow
            np.lib.format.write_array_header_1_0(self._file, self._header)
            self._file.close()
            self._file, self._shards = None, self._shards + 1


class RaggedWriter(ShardWriter):
    """Writes arrays of different lengths end to end, and stores those lengths."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self._lengths: list[int] = []

    def append(self, rows: np.ndarray) -> None:
        super().append(rows)
        self._lengths.append(len(rows))

    def close(self) -> None:
        self.flush()
        np.save(self._folder / f"{self._name}-lengths.npy", np.array(self._lengths, dtype=np.int32))


class ShardedArray:
    """Reads what a `ShardWriter` wrote, through memory maps."""

    def __init__(self, folder: Path, name: str) -> None:
        self._place = folder, name
        paths = sorted(folder.glob(f"{name}-[0-9]*.npy"))
        self._shards = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
        self._starts = np.cumsum([0, *map(len, self._shards)])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the files itself."""
        return ShardedArray, self._place

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _owners(self, rows: Any) -> Any:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def appended(self, start: int, length: int) -> np.ndarray:
        """Return a view of rows that were appended together."""
        owner = self._owners(start)
        return self._shards[owner][start - self._starts[owner] :][:length]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return a copy of the given rows. `rows` may have any shape."""
        first = self._shards[0]
        if len(self._shards) == 1:  # one copy instead of two
            return first[rows]
        taken = np.empty((*rows.shape, *first.shape[1:]), dtype=first.dtype)
        owners = self._owners(rows)
        for owner in np.unique(owners):
            owned = owners == owner
            taken[owned] = self._shards[owner][rows[owned] - self._starts[owner]]
        return taken


class RaggedArray:
    """Reads what a `RaggedWriter` wrote, by the number of the `append`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._rows = ShardedArray(folder, name)
        self._lengths = np.load(folder / f"{name}-lengths.npy").astype(np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def __len__(self) -> int:
        return len(self._lengths)

    def start(self, number: int) -> int:
        """Count the rows of the arrays before this one."""
        return int(self._starts[number])

    def __getitem__(self, number: int) -> np.ndarray:
        return self._rows.appended(self._starts[number], self._lengths[number])
