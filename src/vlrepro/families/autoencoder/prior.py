"""A learned prior: Bit Diffusion (Chen, Zhang and Hinton 2023), which treats bits as numbers.

At the time t, a code c of ±1 is seen as t c + (1 - t) noise. So t = 0 is pure noise.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, MeanLossTask
from vlrepro.families.autoencoder.network import signs
from vlrepro.nn.layers import Linear

LAST_TIME = 0.75  # by then, noise flips one bit in 700
_FREQUENCIES = 8  # of the time's embedding
_SAMPLING_STEPS = 50


class Prior(nn.Module):
    """A residual MLP that denoises codes. A bit's log-odds are twice its output and evidence."""

    def __init__(self, bits: int, width: int, blocks: int) -> None:
        super().__init__()
        self.bits = bits
        self.first = Linear(bits + 2 * _FREQUENCIES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Linear(2 * width, width)
            )
            for _ in range(blocks)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), Linear(width, bits))

    def forward(self, noisy: Tensor, times: Tensor) -> Tensor:
        """Return half the log-odds (B, bits) that the other bits add to each. `times` is (B, 1)."""
        angles = 1.5 * times * torch.arange(1, _FREQUENCIES + 1, device=times.device)
        hidden = self.first(torch.cat([noisy, angles.sin(), angles.cos()], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden).float()


def _evidence(noisy: Tensor, times: Tensor) -> Tensor:
    """Return half the log-odds that each bit has from its own noisy value."""
    return noisy * times / (1 - times) ** 2


class BitDiffusionTask(MeanLossTask):
    """Predict a code from a noisy copy. The loss is the cross-entropy, summed over the bits."""

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        codes, times = batch["codes"], batch["times"]
        noisy = times * codes + (1 - times) * rng.normal("noise", codes.shape[1:], codes.device)
        logits = 2 * (model(noisy, times) + _evidence(noisy, times))
        return Loss(F.softplus(-codes * logits).sum(), len(codes), outputs={"logits": logits})


@inference()
def sample_prior(prior: Prior, rng: Randomness, temperature: float) -> Tensor:
    """Sample codes (N, bits) of ±1 ancestrally. The noise is from the CPU, so alike everywhere."""
    device = next(prior.parameters()).device
    noisy, *noises = rng.normal("code", [_SAMPLING_STEPS + 1, prior.bits]).to(device).unbind(1)
    times = np.linspace(0, LAST_TIME, _SAMPLING_STEPS + 1).tolist()

    def half_log_odds(noisy: Tensor, time: float) -> Tensor:
        column = torch.full((len(noisy), 1), time, device=device)
        return prior(noisy, column) / temperature + _evidence(noisy, column)

    for (now, then), fresh in zip(pairwise(times), noises, strict=True):
        mean = half_log_odds(noisy, now).tanh()
        kept = now * (1 - then) / (then * (1 - now))  # the correlation of this noise with the next
        noise = kept * (noisy - now * mean) / (1 - now) + (1 - kept**2) ** 0.5 * fresh
        noisy = then * mean + (1 - then) * noise
    return signs(half_log_odds(noisy, LAST_TIME)).cpu()
