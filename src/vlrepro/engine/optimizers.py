"""Optimisers and the learning-rate schedule."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vlrepro.config.extensions import CustomDecay
from vlrepro.engine.muon import Muon
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import full_tensor, is_shard, sharded_like
from vlrepro.errors import UserError
from vlrepro.nn.layers import WideLinear

RATE_FACTOR = "rate_factor"  # of a part of a model, and of a parameter group
Entry = TypeVar("Entry")

# The multiple of the learning rate, by the share of the decay that is left.
DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda left: left,
    "cosine": lambda left: (1 - math.cos(math.pi * left)) / 2,
}


def _look_up(table: Mapping[str, Entry], name: Any, table_name: str) -> Entry:
    if name not in table:
        raise UserError(
            f"{table_name} in src/vlrepro/engine/optimizers.py has no {name!r}. Add it there, or "
            f"choose from: {', '.join(table)}."
        )
    return table[name]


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


@dataclass(frozen=True)
class Progress:
    """What a user's decay gets: the `step` that is about to be taken, from 1 to `steps`."""

    step: int
    steps: int


def _custom_multiple(decay: CustomDecay, step: int, total_steps: int) -> float:
    multiple = decay(Progress(step, total_steps))
    if isinstance(multiple, Tensor) and multiple.numel() == 1:
        multiple = multiple.item()
    if not (isinstance(multiple, Real) and 0 <= float(multiple) < math.inf):
        found = multiple if isinstance(multiple, Real) else type(multiple).__name__
        raise UserError(
            f"{decay.function} returned {found} for step {step} of {total_steps}. Return the "
            "multiple of learning_rate for that step: a finite number, 0 or more."
        )
    return float(multiple)


def learning_rate_at(step: int, total_steps: int, settings: TrainSettings) -> float:
    """Return a step's rate: a linear warm-up, a plateau, then a decay over `decay_share`.

    A user's decay takes the place of both the plateau and the decay.
    """
    rise = min(1.0, step / max(settings.warmup_steps, 1))
    if isinstance(settings.decay, CustomDecay):
        fall = _custom_multiple(settings.decay, step, total_steps)
    else:
        left = min(1.0, (total_steps - step + 1) / max(settings.decay_share * total_steps, 1))
        fall = _look_up(DECAYS, settings.decay, "DECAYS")(left)
    return settings.learning_rate * rise * fall


def decay_start(total_steps: int, settings: TrainSettings) -> int:
    """Return the last step before the decay. Up to it, a longer run has the same rates."""
    if not isinstance(decay := settings.decay, CustomDecay):
        return total_steps - round(settings.decay_share * total_steps)
    # Every step, so that a wrong value ends the run before it has begun.
    multiples = [_custom_multiple(decay, step + 1, total_steps) for step in range(total_steps)]
    falls = (step for step in range(1, total_steps) if multiples[step] < multiples[step - 1])
    return next(falls, total_steps)


def scale_rate(part: nn.Module, factor: float) -> None:
    """Make `part` learn at a multiple of the learning rate. At 0 it is frozen."""
    part.requires_grad_(factor > 0)
    vars(part)[RATE_FACTOR] = factor


def by_rate_factor(model: nn.Module, weights: list[nn.Parameter]) -> dict[float, list[Any]]:
    """Split `weights` by the factor that `scale_rate` has set for their part of the model."""
    scaled = (part for part in model.modules() if RATE_FACTOR in vars(part))
    factors = {weight: vars(part)[RATE_FACTOR] for part in scaled for weight in part.parameters()}
    by_factor: dict[float, list[nn.Parameter]] = {}
    for weight in weights:
        by_factor.setdefault(factors.get(weight, 1.0), []).append(weight)
    return by_factor


def _groups(model: nn.Module, weights: list[nn.Parameter], decay: float) -> list[dict[str, Any]]:
    """Split `weights` into parameter groups, one for each factor of the learning rate."""
    return [
        {"params": group, "weight_decay": decay, RATE_FACTOR: factor}
        for factor, group in by_rate_factor(model, weights).items()
    ]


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


def _decay_groups(
    model: nn.Module, matrices: list[nn.Parameter], decay: float, decay_of_rest: float = 0.0
) -> list[dict[str, Any]]:
    """Return the groups of the trainable weights that are no matrices, and those of `matrices`."""
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    rest = _groups(model, _without(trainable, matrices_of(model)[1]), decay_of_rest)
    return (rest or [{"params": []}]) + _groups(model, matrices, decay)


def _fused(kind: type, groups: list[dict[str, Any]], settings: TrainSettings) -> Optimizer:
    betas = (0.9, settings.adam_beta2)
    return _eager(kind)(groups, settings.learning_rate, betas, settings.adam_epsilon, fused=True)


def _adam(model: nn.Module, settings: TrainSettings) -> list[Optimizer]:
    decay = settings.weight_decay
    groups = _decay_groups(model, matrices_of(model)[1], decay, decay_of_rest=decay)
    return [_fused(torch.optim.Adam, groups, settings)]


def _adamw(model: nn.Module, settings: TrainSettings) -> list[Optimizer]:
    groups = _decay_groups(model, matrices_of(model)[1], settings.weight_decay)
    return [_fused(torch.optim.AdamW, groups, settings)]


def _muon(model: nn.Module, settings: TrainSettings) -> list[Optimizer]:
    for_muon, matrices = matrices_of(model)
    decay = settings.weight_decay
    muon = _eager(Muon)(_groups(model, for_muon, decay), settings.learning_rate, decay)
    groups = _decay_groups(model, _without(matrices, for_muon), decay)
    return [muon, _fused(torch.optim.AdamW, groups, settings)]


def _adafactor(model: nn.Module, settings: TrainSettings) -> list[Optimizer]:
    groups = _decay_groups(model, matrices_of(model)[1], settings.weight_decay)
    # Its default scales steps by the size of the weights, and some layers start at zero.
    return [_Adafactor(groups, settings.learning_rate, eps=(None, 1.0))]


OPTIMIZERS: dict[str, Callable[[nn.Module, TrainSettings], list[Optimizer]]] = {
    "adam": _adam,
    "adamw": _adamw,
    "muon": _muon,
    "adafactor": _adafactor,
}


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    """List an optimiser's weights, in the order that numbers them in its state dict."""
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _laid_out_like(value: Any, weight: Tensor) -> Any:
    """Give a stored state its weight's sharding and memory layout, which fused kernels need."""
    if isinstance(value, dict):
        return {key: _laid_out_like(item, weight) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_laid_out_like(item, weight) for item in value)
    if not (isinstance(value, Tensor) and value.ndim):
        return value
    if is_shard(weight):
        return sharded_like(value, weight)
    if value.shape != weight.shape:
        return value.to(weight.device)
    return torch.empty_like(weight, dtype=value.dtype).copy_(value)


def stored_state(optimizer: Optimizer, stored: Mapping[str, Any]) -> dict[Any, Any]:
    """Return the `state` of an optimiser's state dict, with each tensor where its weight is."""
    weights = dict(enumerate(weights_of(optimizer)))
    return {
        number: _laid_out_like(values, weights.get(number, weights[0]))
        for number, values in stored["state"].items()
    }


class Optimizers:
    """A model's optimiser, or for `muon` two: Muon for the matrices, and AdamW for the rest.

    Weight decay applies only to matrices, except under plain Adam.
    """

    has_modes = False  # whether the weights to evaluate are others than those that it trains

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self._parts = _look_up(OPTIMIZERS, settings.optimizer, "OPTIMIZERS")(model, settings)

    def step(self, learning_rate: float, overflowed: Tensor | None = None) -> None:
        """Apply the gradients, unless they have `overflowed`, then clear them."""
        for optimizer in self._parts:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get(RATE_FACTOR, 1.0)
            self._update(optimizer, overflowed)
            optimizer.zero_grad()

    def _update(self, optimizer: Optimizer, overflowed: Tensor | None) -> None:
        if isinstance(optimizer, Muon) or optimizer.defaults.get("fused"):
            # These skip a step on the device, so the host need not wait for it.
            vars(optimizer)["found_inf"] = None if overflowed is None else overflowed.float()
            optimizer.step()
        elif not overflowed:
            optimizer.step()

    def evaluating(self) -> AbstractContextManager[None]:
        """Return a context in which the model has the weights to evaluate."""
        return nullcontext()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, stored in zip(self._parts, states, strict=True):
            optimizer.load_state_dict({**stored, "state": stored_state(optimizer, stored)})
