"""An exponential moving average (EMA) of the weights, which samples better than the last ones."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from vlrepro.engine.sharding import full_tensor, local, replace_weights


def constants(model: nn.Module) -> list[nn.Parameter]:
    """List the weights outside the state dict, such as those under a LoRA. They have no EMA."""
    stored = model.state_dict().keys()
    return [weight for name, weight in model.named_parameters() if name not in stored]


class EMA:
    """The power-function EMA of Karras et al. 2024. Without a `power`, it is the model itself.

    Update n keeps (1 - 1/n)^(power + 1) of the old EMA, so its memory grows with the run. A
    constant decay would leave a short run near its initial weights.
    """

    def __init__(self, model: nn.Module, power: float | None) -> None:
        self._source = model
        self._power = power
        shared = {id(weight): weight for weight in constants(model)}
        self.model = model if power is None else copy.deepcopy(model, shared).requires_grad_(False)
        self._pair_up()

    @torch.no_grad()
    def _pair_up(self) -> None:
        pairs = zip(self.model.parameters(), self._source.parameters(), strict=True)
        distinct = [(average, weight) for average, weight in pairs if average is not weight]
        self._averaged = [local(average) for average, _ in distinct]
        self._current = [local(weight) for _, weight in distinct]

    @contextmanager
    def gathered(self) -> Iterator[nn.Module]:
        """Yield the EMA model, which any one process can then run. All of them must enter this."""
        yield self.model.eval() if self.model.training else self.model

    def final(self) -> nn.Module:
        """Return the EMA model for good, in evaluation mode. No update may follow."""
        return self.model.eval()

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self._power is None:
            return
        averaged, current = list(self._averaged), list(self._current)
        # Batch statistics are averaged as well, so that they fit the EMA weights.
        for buffer, theirs in zip(self.model.buffers(), self._source.buffers(), strict=True):
            if buffer.is_floating_point():
                averaged.append(buffer)
                current.append(theirs)
            else:
                buffer.copy_(theirs)
        torch._foreach_lerp_(averaged, current, 1 - (1 - 1 / step) ** (self._power + 1))


class ShardedEMA(EMA):
    """The EMA of a sharded model.

    It lives in a `twin`, a copy from before the sharding, so its passes need no other process.
    """

    def __init__(self, model: nn.Module, power: float | None, twin: nn.Module) -> None:
        self._source = model
        self.model = twin.eval()
        self._power = math.inf if power is None else power  # infinity keeps no old weights
        replace_weights(twin, lambda name: model.get_parameter(name).detach().clone())
        for buffer, theirs in zip(twin.buffers(), model.buffers(), strict=True):
            torch.utils.swap_tensors(buffer, theirs.clone())  # to the device
        self._pair_up()

    @contextmanager
    def gathered(self) -> Iterator[nn.Module]:
        shards = dict(self.model.named_parameters())
        yield self.final()
        replace_weights(self.model, shards.__getitem__)

    def final(self) -> nn.Module:
        replace_weights(self.model, lambda name: full_tensor(self.model.get_parameter(name)))
        return self.model
