"""Runs a user's optimiser: checks it, sets its rates, and stores all that it needs to resume."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vlrepro.config.extensions import CustomOptimizer
from vlrepro.engine.distributed import announce
from vlrepro.engine.optimizers import (
    RATE_FACTOR,
    Optimizers,
    by_rate_factor,
    matrices_of,
    stored_state,
    weights_of,
)
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import is_shard, local
from vlrepro.errors import UserError, first_line, listed

# What a checkpoint, which is read without running any code, can hold beside tensors.
_CONTAINERS = (dict, OrderedDict, list, tuple, set)
_NUMBERS = (bool, int, float)
_PLAIN = (*_NUMBERS, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size)


def build_optimizers(
    model: nn.Module,
    settings: TrainSettings,
    key: str = "train",
    report: Callable[[str], None] = announce,
) -> Optimizers:
    """Build the optimiser that the settings name, ours or a user's. `key` names their section."""
    if isinstance(settings.optimizer, CustomOptimizer):
        return CustomOptimizers(model, settings.optimizer, settings.weight_decay, key, report)
    return Optimizers(model, settings)


def _leaves(value: Any) -> Iterator[Any]:
    """Yield all that is in plain containers, at any depth, with the keys of mappings."""
    if type(value) not in _CONTAINERS:
        yield value
        return
    for item in [*value, *value.values()] if isinstance(value, dict) else value:
        yield from _leaves(item)


def _may_be_state(value: Any) -> bool:
    """Tell whether it holds more than plain values, functions and the model's own parts."""
    return not all(
        type(leaf) in _PLAIN or callable(leaf) or isinstance(leaf, nn.Parameter)
        for leaf in _leaves(value)
    )


def _built_by(custom: CustomOptimizer, model: nn.Module) -> Any:
    try:
        return custom(model)
    except TypeError as error:
        if str(error) != f"'{type(model).__name__}' object is not iterable":
            raise
        raise UserError(
            f"{custom.function} gets the model, and not its weights. Name a function such as "
            "`def sgd(model): return torch.optim.SGD(model.parameters())`."
        ) from None


class CustomOptimizers(Optimizers):
    """The optimiser that a user's function returns. The weights that it leaves out are frozen.

    Weight decay is decoupled and applies only to matrices, as it does under AdamW and Muon.
    """

    def __init__(
        self,
        model: nn.Module,
        custom: CustomOptimizer,
        weight_decay: float,
        key: str,
        report: Callable[[str], None],
    ) -> None:
        self._function = custom.function
        self._weight_decay = weight_decay
        self._key = key
        self._report = report
        self._optimizer: Any = _built_by(custom, model)
        self._parts = [self._optimizer]
        self._require_usable(model)
        self._is_sharded = any(map(is_shard, model.parameters()))
        self._stores_itself = type(self._optimizer).state_dict is not Optimizer.state_dict
        self._is_state_checked = False
        self._warned_of = set[str]()
        self._as_built = deepcopy(self._plain_attributes())
        self._freeze_the_rest(model)
        self._set_rate_factors(model)
        self._matrices = set(matrices_of(model)[1])
        self.has_modes = all(callable(getattr(self._optimizer, m, None)) for m in ("train", "eval"))
        if self.has_modes:
            self._optimizer.train()

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"{self._function} returned {problem}")

    def _require_usable(self, model: nn.Module) -> None:
        optimizer = self._optimizer
        if not isinstance(optimizer, Optimizer):
            raise self._refusal(
                f"{type(optimizer).__name__}. Return one torch.optim.Optimizer, such as "
                "torch.optim.SGD(model.parameters())."
            )
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise self._refusal(
                f"{type(optimizer).__name__}, whose step needs a closure, but a step here has one "
                "gradient. Return an optimiser whose step() takes no argument."
            )
        if not all(isinstance(group.get("lr"), Real | Tensor) for group in optimizer.param_groups):
            raise self._refusal(
                f"an optimiser without a number as lr, so {self._key}.learning_rate cannot be set. "
                'Give it one among its defaults, and read group["lr"] in its step.'
            )
        weights = weights_of(optimizer)
        if not set(weights) <= set(model.parameters()):
            raise self._refusal(
                "an optimiser with weights that are not the model's, which would be neither "
                "trained nor saved. Give it only those of the model that the function gets."
            )
        if not any(weight.requires_grad for weight in weights):
            raise self._refusal("an optimiser without a weight to train. Give it the model's.")
        if self._weight_decay and any(g.get("weight_decay") for g in optimizer.param_groups):
            raise self._refusal(
                f"an optimiser with a weight_decay of its own, and {self._key}.weight_decay is "
                f"{self._weight_decay}, so the weights would decay twice. Set one of them to 0."
            )

    def _freeze_the_rest(self, model: nn.Module) -> None:
        """Freeze the weights that it leaves out, whose gradients would pile up and be clipped."""
        held = set(weights_of(self._optimizer))
        rest = {n: w for n, w in model.named_parameters() if w.requires_grad and w not in held}
        for weight in rest.values():
            weight.requires_grad_(False)
        if rest:
            self._report(f"{self._function} leaves out {listed([*rest], 3)}, which stay frozen.")

    def _set_rate_factors(self, model: nn.Module) -> None:
        """Keep the ratios of the groups' rates, and split the groups where a family scales a part.

        The learning rate takes the place of the default rate, or of the highest if no group has it.
        """
        groups = self._optimizer.param_groups
        rates = [float(group["lr"]) for group in groups]
        default = self._optimizer.defaults.get("lr")
        unit = float(default) if default and float(default) in rates else max(rates)
        ratios = [rate / unit if unit else 1.0 for rate in rates]
        if len(set(ratios)) > 1:
            multiples = listed([f"{ratio:.3g}" for ratio in ratios], 8)
            self._report(
                f"The groups of {self._function} learn at {multiples} times "
                f"{self._key}.learning_rate."
            )
        for group, ratio in zip(list(groups), ratios, strict=True):
            names = dict(zip(group["params"], group.get("param_names", ()), strict=False))
            for turn, (factor, weights) in enumerate(
                by_rate_factor(model, group["params"]).items()
            ):
                part = {"params": weights, RATE_FACTOR: ratio * factor}
                if names:
                    part["param_names"] = [names[weight] for weight in weights]
                if turn:
                    groups.append(group | part)
                else:
                    group.update(part)

    def _update(self, optimizer: Optimizer, overflowed: Tensor | None) -> None:
        if overflowed:
            return
        if self._weight_decay:
            self._decay_matrices()
        try:
            optimizer.step()
        except (RuntimeError, NotImplementedError) as error:
            if not self._is_sharded or isinstance(error, torch.OutOfMemoryError):
                raise
            raise self._unshardable(f"whose step fails on shards ({first_line(error)})") from None
        if not self._is_state_checked:  # now, and not when the first checkpoint is due
            self._is_state_checked = True
            self.state_dict()

    @torch.no_grad()
    def _decay_matrices(self) -> None:
        for group in self._optimizer.param_groups:
            trained = (weight for weight in group["params"] if weight.grad is not None)
            if matrices := [local(weight) for weight in trained if weight in self._matrices]:
                torch._foreach_mul_(matrices, 1 - group["lr"] * self._weight_decay)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put an optimiser with modes, such as a schedule-free one, into `eval` for the block."""
        if not self.has_modes:
            yield
            return
        weights = [local(w.detach()) for w in weights_of(self._optimizer) if w.requires_grad]
        before = [weight.clone() for weight in weights]
        self._optimizer.eval()
        yield
        self._optimizer.train()
        torch._foreach_copy_(weights, before)  # the way there and back rounds them

    def _unshardable(self, problem: str) -> UserError:
        return self._refusal(f"an optimiser {problem}. Set {self._key}.sharded to false.")

    def _attributes(self) -> dict[str, Any]:
        """Return what the optimiser keeps on itself, outside what torch stores of it."""
        torchs = "state", "param_groups", "defaults"
        return {
            name: value
            for name, value in vars(self._optimizer).items()
            if name not in torchs and not name.startswith("_optimizer_")  # which are its hooks
        }

    def _plain_attributes(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self._attributes().items()
            if all(type(leaf) in _PLAIN for leaf in _leaves(value))
        }

    def _stored_attributes(self) -> dict[str, Any]:
        """Return its numbers, and the other plain attributes that have changed since it was built.

        A weight's `id` means nothing in another process, so what holds one is left out.
        """
        ids = set(map(id, weights_of(self._optimizer)))
        plain = self._plain_attributes()
        changed = {
            name: value
            for name, value in plain.items()
            if type(value) in _NUMBERS or (name, value) not in self._as_built.items()
        }
        stored = {name: value for name, value in changed.items() if ids.isdisjoint(_leaves(value))}
        if not self._stores_itself:
            others = {n: v for n, v in self._attributes().items() if n not in plain}
            self._require_no_numpy(others)
            unsaved = {name for name, value in others.items() if _may_be_state(value)}
            self._warn_of_unsaved(unsaved | (changed.keys() - stored.keys()))
        return stored

    def _require_no_numpy(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            if any(isinstance(leaf, np.generic | np.ndarray) for leaf in _leaves(value)):
                raise self._refusal(
                    f"an optimiser with a NumPy value in self.{name}, which a checkpoint cannot "
                    "hold. Convert it with float() or .tolist()."
                )

    def _warn_of_unsaved(self, names: set[str]) -> None:
        if new := sorted(names - self._warned_of):
            self._warned_of |= names
            self._report(
                f"Warning: no checkpoint holds self.{', self.'.join(new)} of the optimiser of "
                f"{self._function}. Keep what changes in self.state, or a resumed run will differ."
            )

    def _require_shardable_state(self) -> None:
        """Refuse state that could not be gathered and shared out again, as its weight is."""
        if self._stores_itself:
            raise self._unshardable("with its own state_dict, which cannot be sharded")
        for weight, state in self._optimizer.state.items():
            for value in _leaves(state):
                if not (isinstance(value, Tensor) and value.ndim):
                    continue
                if not (is_shard(value) and is_shard(weight) and value.shape == weight.shape):
                    raise self._unshardable("with state that is not shaped like its weight")

    def state_dict(self) -> list[dict[str, Any]]:
        """Return its state dict, and the plain values that it keeps as attributes."""
        stored = self._optimizer.state_dict()
        for value in _leaves(stored):
            if not (isinstance(value, Tensor) or type(value) in _PLAIN):
                kind = f"{type(value).__module__}.{type(value).__name__}"
                raise self._refusal(
                    f"an optimiser with a {kind} in its state or its groups, which a checkpoint "
                    "cannot hold. Use tensors, and Python's numbers, text, lists and dicts."
                )
        if self._is_sharded:
            self._require_shardable_state()
        return [stored, self._stored_attributes()]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        stored, attributes = states
        vars(self._optimizer).update(attributes)
        if self._stores_itself:
            self._optimizer.load_state_dict(stored)
            return
        state = stored_state(self._optimizer, stored)
        self._optimizer.load_state_dict({**stored, "state": state})
        # torch casts all but `step` to the weight's type, which would change integers and text.
        for number, weight in enumerate(weights_of(self._optimizer)):
            for name, value in state.get(number, {}).items():
                if name != "step":
                    self._optimizer.state[weight][name] = value
