"""Random numbers that belong to an example, not to a batch or a process.

Each number is a function of the example's key and of a name, such as "noise". Resuming therefore
needs no generator state, and no way of splitting a batch changes what an example gets.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


def derive_seed(*parts: int | str) -> int:
    """Return a 63-bit seed that is the same on every machine and unrelated for other parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def _mix(keys: np.ndarray) -> np.ndarray:
    """Scramble 64-bit keys with the finaliser of SplitMix64 (Steele et al. 2014)."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def permutation(count: int, *stream: int | str) -> np.ndarray:
    """Return the numbers below `count`, in a random order that `stream` decides."""
    return np.argsort(Randomness.of(range(count), *stream).keys)


@dataclass(frozen=True)
class Randomness:
    """A source of random numbers for each example of a batch. One name gives the same numbers."""

    keys: np.ndarray  # (B,) uint64

    @classmethod
    def of(cls, numbers: Iterable[int], *stream: int | str) -> Self:
        """Make a key for each of `numbers`, in the stream that the other arguments name."""
        keys = _mix(np.array(list(numbers), dtype=np.uint64))
        return cls(_mix(keys + np.uint64(derive_seed(*stream))))

    def _named(self, name: str) -> np.ndarray:
        return _mix(self.keys + np.uint64(derive_seed(name)))

    def uniform(self, name: str) -> Tensor:
        """Sample (B,) float32 numbers strictly between 0 and 1."""
        bits = self._named(name) >> np.uint64(41)
        return torch.from_numpy(((bits + 0.5) / 2**23).astype(np.float32))

    def below(self, name: str, limits: np.ndarray | int) -> np.ndarray:
        """Sample (B,) integers from 0 up to, but not including, `limits`."""
        return (self._named(name) % np.asarray(limits, dtype=np.uint64)).astype(np.int64)

    def normal(self, name: str, shape: Sequence[int], device: torch.device | str = "cpu") -> Tensor:
        """Sample standard normal noise, (B, *shape). Its values depend on the kind of device."""
        noise = torch.empty(len(self.keys), *shape, device=device)
        if noise.is_meta:
            return noise
        generator = torch.Generator(device)
        for example, seed in zip(noise, self._named(name).tolist(), strict=True):
            example.normal_(generator=generator.manual_seed(seed))
        return noise
