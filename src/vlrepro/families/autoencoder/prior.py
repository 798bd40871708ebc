"""A learned prior: diffusion over the bits as numbers, after Chen, Zhang and Hinton (2023).

At the time t, a code c of ±1 is seen as t c + (1 - t) noise.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, MeanLossTask
from vlrepro.nn.layers import Linear

_LATEST = 0.75  # by then, noise flips one bit in 700
_FREQUENCIES, _SAMPLING_STEPS = 8, 50


def _evidence(noisy: Tensor, times: Tensor) -> Tensor:
    """Half the log-odds that each bit's own value gives it."""
    return noisy * times / (1 - times) ** 2


class Prior(nn.Module):
    def __init__(self, bits: int, width: int, blocks: int) -> None:
        super().__init__()
        self.bits, self.first = bits, Linear(bits + 2 * _FREQUENCIES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Linear(2 * width, width)
            )
            for _ in range(blocks)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), Linear(width, bits))

    def forward(self, noisy: Tensor, times: Tensor) -> Tensor:
        """From (B, bits) and (B, 1), half the log-odds that the other bits add to each."""
        angles = 1.5 * times * torch.arange(1, _FREQUENCIES + 1, device=times.device)
        hidden = self.first(torch.cat([noisy, angles.sin(), angles.cos()], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden).float()

    @inference()
    def sample(self, rng: Randomness, temperature: float) -> Tensor:
        """By ancestral sampling. The noise is drawn on the CPU, and so is the same anywhere."""
        device = next(self.parameters()).device
        noises = rng.normal("code", [_SAMPLING_STEPS + 1, self.bits]).to(device).unbind(1)
        times, noisy = np.linspace(0, _LATEST, _SAMPLING_STEPS + 1).tolist(), noises[0]

        def odds(time: float) -> Tensor:
            column = torch.full((len(noisy), 1), time, device=device)
            return self(noisy, column) / temperature + _evidence(noisy, column)

        for now, then, fresh in zip(times, times[1:], noises[1:], strict=False):
            mean, kept = odds(now).tanh(), now * (1 - then) / (then * (1 - now))
            noise = kept * (noisy - now * mean) / (1 - now) + (1 - kept**2) ** 0.5 * fresh
            noisy = then * mean + (1 - then) * noise
        return torch.where(odds(_LATEST) >= 0, 1.0, -1.0).cpu()


@dataclass(frozen=True)
class Codes:
    packed: np.ndarray
    bits: int

    def __len__(self) -> int:
        return len(self.packed)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        codes = 2 * np.unpackbits(self.packed[rows], axis=1, count=self.bits).astype(np.float32) - 1
        return {"codes": torch.from_numpy(codes), "times": _LATEST * rng.uniform("time")[:, None]}


class Denoising(MeanLossTask):
    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        """The cross-entropy, summed over the bits."""
        codes, times = batch["codes"], batch["times"]
        noisy = times * codes + (1 - times) * rng.normal("noise", codes.shape[1:], codes.device)
        logits = 2 * (model(noisy, times) + _evidence(noisy, times))
        return Loss(F.softplus(-codes * logits).sum(), len(codes), outputs={"logits": logits})
