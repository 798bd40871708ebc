"""Codes fall into clusters, such as digits, and one Gaussian also fills the gaps between them."""

from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.families.autoencoder.latents import new_latents
from vlrepro.families.autoencoder.settings import NetworkSettings

_ROUNDS, _CHUNK = 15, 4096


def _k_means(codes: Tensor, count: int) -> Tensor:
    """Each code's cluster. Some may be empty."""
    centres = codes[permutation(len(codes), "clusters")[:count]].float()
    for _ in range(_ROUNDS):
        parts = codes.split(_CHUNK)
        nearest = torch.cat([torch.cdist(part.float(), centres).argmin(1) for part in parts])
        for number in nearest.unique():
            centres[number] = codes[nearest == number].float().mean(0)
    return nearest


class Clusters(nn.Module):
    """A correlated sampler for each cluster."""

    shares: Tensor

    def __init__(self, settings: NetworkSettings, count: int) -> None:
        super().__init__()
        self.length = settings.code_length
        self.parts: Any = nn.ModuleList(new_latents(settings, 0) for _ in range(count))
        self.register_buffer("shares", torch.zeros(count, dtype=torch.float64))

    def fit(self, codes: Tensor) -> None:
        nearest = _k_means(codes, len(self.parts))
        self.shares = nearest.bincount(minlength=len(self.parts)).double() / len(codes)
        for number in nearest.unique().tolist():
            self.parts[number].fit(codes[nearest == number])

    def sample(self, rng: Randomness) -> Tensor:
        chosen = torch.searchsorted(self.shares.cumsum(0), rng.uniform("cluster").double())
        codes = torch.empty(len(chosen), self.length)
        for number in chosen.unique().tolist():
            mask = chosen == number
            codes[mask] = self.parts[number].sample(True, Randomness(rng.keys[mask.numpy()]))
        return codes
