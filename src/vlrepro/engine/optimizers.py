"""Optimisers and the learning-rate schedule."""

import inspect
import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.muon import Muon
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import full_tensor, is_shard, sharded_like
from vlrepro.nn.layers import WideLinear

_FACTOR = "rate_factor"


def matrices_of(model: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Return the weight matrices that suit Muon, and all the trainable weight matrices.

    They are those of linear and convolutional layers, and never biases, norms or embeddings.
    """
    kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d
    layers = [m for m in model.modules() if isinstance(m, kinds)]
    weights = (weight for layer in layers for weight in layer.parameters())
    matrices = list(dict.fromkeys(w for w in weights if w.ndim > 1 and w.requires_grad))
    wide = {layer.weight for layer in layers if isinstance(layer, WideLinear)}
    return [weight for weight in matrices if weight not in wide], matrices


def learning_rate_at(step: int, total_steps: int, settings: TrainSettings) -> float:
    """Return a step's rate: a linear warm-up, a plateau, then a decay over `decay_share`."""
    rise = min(1.0, step / max(settings.warmup_steps, 1))
    left = min(1.0, (total_steps - step + 1) / max(settings.decay_share * total_steps, 1))
    fall = left if settings.decay == "linear" else (1 - math.cos(math.pi * left)) / 2
    return settings.learning_rate * rise * fall


def decay_start(total_steps: int, settings: TrainSettings) -> int:
    """Return the last step before the decay. Up to it, a longer run has the same rates."""
    return total_steps - round(settings.decay_share * total_steps)


def scale_rate(part: nn.Module, factor: float) -> None:
    """Make `part` learn at a multiple of the learning rate. At 0 it is frozen."""
    part.requires_grad_(factor > 0)
    vars(part)[_FACTOR] = factor


def _groups(model: nn.Module, weights: list[nn.Parameter], decay: float) -> list[dict[str, Any]]:
    """Split `weights` into parameter groups, one for each factor that `scale_rate` has set."""
    scaled = (part for part in model.modules() if _FACTOR in vars(part))
    factors = {weight: vars(part)[_FACTOR] for part in scaled for weight in part.parameters()}
    by_factor: dict[float, list[nn.Parameter]] = {}
    for weight in weights:
        by_factor.setdefault(factors.get(weight, 1.0), []).append(weight)
    return [{"params": group, "weight_decay": decay, _FACTOR: f} for f, group in by_factor.items()]


def _without(weights: list[nn.Parameter], others: list[nn.Parameter]) -> list[nn.Parameter]:
    excluded = set(others)  # a list would compare the tensors' values
    return [weight for weight in weights if weight not in excluded]


class _Adafactor(torch.optim.Adafactor):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights. Its statistics span a full weight, so shards are gathered in turn."""
        if not any(is_shard(weight) for group in self.param_groups for weight in group["params"]):
            return super().step()
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                gathered = full_tensor(weight).detach()
                gathered.grad = full_tensor(weight.grad)
                alone = torch.optim.Adafactor([{**group, "params": [gathered]}])
                alone.state[gathered] = state = {
                    k: full_tensor(v) for k, v in self.state[weight].items()
                }
                alone.step()
                weight.copy_(sharded_like(gathered, weight))
                self.state[weight] = {k: sharded_like(v, weight) for k, v in state.items()}
        return None


@cache
def _eager(kind: Any) -> Any:
    """Subclass an optimiser without `torch.compile`'s wrappers, whose import takes a second."""
    names = "add_param_group", "zero_grad", "state_dict", "load_state_dict"
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    return type(
        kind.__name__, (kind,), methods | {"step": torch.no_grad()(inspect.unwrap(kind.step))}
    )


def _laid_out_like(value: Tensor, weight: Tensor) -> Tensor:
    """Give a stored state its weight's sharding and memory layout, which fused kernels need."""
    if is_shard(weight) or not value.ndim or value.shape != weight.shape:
        return sharded_like(value, weight)
    return torch.empty_like(weight).copy_(value)


class Optimizers:
    """A model's optimiser, or for `muon` two: Muon for the matrices, and AdamW for the rest.

    Weight decay applies only to matrices, except under plain Adam.
    """

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        kind = settings.optimizer
        rate = settings.learning_rate
        decay = settings.weight_decay
        for_muon, matrices = matrices_of(model)
        rest = _without([weight for weight in model.parameters() if weight.requires_grad], matrices)
        self._parts: list[torch.optim.Optimizer] = []
        if kind == "muon":
            self._parts.append(_eager(Muon)(_groups(model, for_muon, decay), rate, decay))
            matrices = _without(matrices, for_muon)
        groups = _groups(model, rest, decay if kind == "adam" else 0.0) or [{"params": []}]
        groups += _groups(model, matrices, decay)
        if kind == "adafactor":
            # Its default scales steps by the size of the weights, and some layers start at zero.
            self._parts.append(_Adafactor(groups, rate, eps=(None, 1.0)))
        else:
            adam = _eager(torch.optim.Adam if kind == "adam" else torch.optim.AdamW)
            betas = (0.9, settings.adam_beta2)
            self._parts.append(adam(groups, rate, betas, settings.adam_epsilon, fused=True))

    def step(self, learning_rate: float, overflowed: Tensor | None = None) -> None:
        """Apply the gradients, unless they have `overflowed`, then clear them."""
        for optimizer in self._parts:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get(_FACTOR, 1.0)
            if not isinstance(optimizer, _Adafactor):  # these skip a step on the device
                vars(optimizer)["found_inf"] = None if overflowed is None else overflowed.float()
                optimizer.step()
            elif not overflowed:
                optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, stored in zip(self._parts, states, strict=True):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            state = {
                number: {key: _laid_out_like(v, weights[number]) for key, v in values.items()}
                for number, values in stored["state"].items()
            }
            optimizer.load_state_dict({**stored, "state": state})
