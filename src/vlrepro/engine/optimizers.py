"""Optimisers and the learning-rate schedule."""

import math
from typing import Any, Protocol, runtime_checkable

import torch
from torch import nn

from vlrepro.engine.linear import matrices
from vlrepro.engine.muon import Muon
from vlrepro.engine.settings import TrainSettings


@runtime_checkable
class HasHiddenWeights(Protocol):
    def hidden_weights(self) -> list[nn.Parameter]:
        """The matrices that suit Muon: not embeddings, and not the input and output layers."""


def learning_rate_at(step: int, total_steps: int, settings: TrainSettings) -> float:
    """A linear rise, a plateau, then a decay towards zero over the last `decay_share` of steps."""
    rise = min(1.0, step / max(settings.warmup_steps, 1))
    left = min(1.0, (total_steps - step + 1) / max(settings.decay_share * total_steps, 1))
    fall = left if settings.decay == "linear" else (1 - math.cos(math.pi * left)) / 2
    return settings.learning_rate * rise * fall


class Optimizers:
    """One optimiser, or Muon beside AdamW. Only matrices decay."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        rate, decay = settings.learning_rate, settings.weight_decay
        decaying = matrices(model)
        hidden: list[nn.Parameter] = []
        if settings.optimizer == "muon":
            hidden = model.hidden_weights() if isinstance(model, HasHiddenWeights) else decaying
        is_hidden, decays = set(hidden), set(decaying)
        rest = [w for w in model.parameters() if w.requires_grad and w not in is_hidden]
        groups = [
            {"params": [weight for weight in rest if weight in decays], "weight_decay": decay},
            {"params": [weight for weight in rest if weight not in decays], "weight_decay": 0.0},
        ]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.Adafactor(groups, rate)
            if settings.optimizer == "adafactor"
            else torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), fused=True)
        ]
        if hidden:
            self._parts.append(Muon(hidden, rate, decay))

    def step(self, learning_rate: float) -> None:
        """Apply the gradients, then clear them."""
        for optimizer in self._parts:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._parts, states, strict=True):
            optimizer.load_state_dict(state)
