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
    """Those weights of linear and convolutional layers that suit Muon, and all of them.

    Biases, norms and embeddings are not among them.
    """
    kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d
    layers = [m for m in model.modules() if isinstance(m, kinds)]
    weights = (weight for layer in layers for weight in layer.parameters())
    matrices = list(dict.fromkeys(w for w in weights if w.ndim > 1 and w.requires_grad))
    wide = {layer.weight for layer in layers if isinstance(layer, WideLinear)}
    return [weight for weight in matrices if weight not in wide], matrices


def learning_rate_at(step: int, total_steps: int, settings: TrainSettings) -> float:
    """A linear rise, a plateau, then a decay towards zero over the last `decay_share` of steps."""
    rise = min(1.0, step / max(settings.warmup_steps, 1))
    left = min(1.0, (total_steps - step + 1) / max(settings.decay_share * total_steps, 1))
    fall = left if settings.decay == "linear" else (1 - math.cos(math.pi * left)) / 2
    return settings.learning_rate * rise * fall


def decay_start(total_steps: int, settings: TrainSettings) -> int:
    """Up to this step, a longer run has the same learning rates."""
    return total_steps - round(settings.decay_share * total_steps)


def scale_rate(part: nn.Module, factor: float) -> None:
    """Makes `part` learn at a multiple of the learning rate. At 0 it is frozen."""
    part.requires_grad_(factor > 0)
    vars(part)[_FACTOR] = factor


def _groups(model: nn.Module, weights: list[nn.Parameter], decay: float) -> list[dict[str, Any]]:
    scaled = (part for part in model.modules() if _FACTOR in vars(part))
    factors = {weight: vars(part)[_FACTOR] for part in scaled for weight in part.parameters()}
    by_factor: dict[float, list[nn.Parameter]] = {}
    for weight in weights:
        by_factor.setdefault(factors.get(weight, 1.0), []).append(weight)
    return [{"params": group, "weight_decay": decay, _FACTOR: f} for f, group in by_factor.items()]


class _Adafactor(torch.optim.Adafactor):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Its norms and factors span a whole weight, so shards are gathered one at a time."""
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
    """Without the wrappers that hide it from `torch.compile`, and take a second to import that."""
    names = "add_param_group", "zero_grad", "state_dict", "load_state_dict"
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    return type(
        kind.__name__, (kind,), methods | {"step": torch.no_grad()(inspect.unwrap(kind.step))}
    )


def _laid_out_like(value: Tensor, weight: Tensor) -> Tensor:
    """Fused kernels need a weight's own layout, and sharding changes that."""
    if is_shard(weight) or not value.ndim or value.shape != weight.shape:
        return sharded_like(value, weight)
    return torch.empty_like(weight).copy_(value)


class Optimizers:
    """Only matrices decay, except under plain Adam. Muon takes them, and AdamW the rest."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        rate, decay, kind = settings.learning_rate, settings.weight_decay, settings.optimizer
        narrow, matrices = matrices_of(model)
        taken = set(matrices)
        rest = [w for w in model.parameters() if w.requires_grad and w not in taken]
        self._parts: list[torch.optim.Optimizer] = []
        if kind == "muon":
            taken = set(narrow)
            self._parts.append(_eager(Muon)(_groups(model, narrow, decay), rate, decay))
            matrices = [weight for weight in matrices if weight not in taken]
        groups = _groups(model, rest, decay * (kind == "adam")) or [{"params": []}]
        groups += _groups(model, matrices, decay)
        adam = _eager(torch.optim.Adam if kind == "adam" else torch.optim.AdamW)
        self._parts.append(
            # Its default scales steps by the size of the weights, and some layers start at zero.
            _Adafactor(groups, rate, eps=(None, 1.0))
            if kind == "adafactor"
            else adam(groups, rate, (0.9, settings.adam_beta2), settings.adam_epsilon, fused=True)
        )

    def step(self, learning_rate: float, overflowed: Tensor | None = None) -> None:
        """Apply the gradients, unless they have `overflowed`, then clear them."""
        for optimizer in self._parts:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get(_FACTOR, 1.0)
            if not isinstance(optimizer, _Adafactor):  # these skip without the host's knowing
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
