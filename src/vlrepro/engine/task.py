"""What a family gives the engine."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness

Batch = Mapping[str, Tensor]


class Dataset(Protocol):
    """One that keeps some tensors on the CPU, or runs a frozen encoder, also has a method
    `to_device(batch, device)`. That is called in the training thread.

    One whose examples differ in shape has `buckets`, a number for each. No batch mixes them.
    """

    def __len__(self) -> int: ...

    def batch(self, rows: np.ndarray, rng: Randomness) -> Batch:
        """The given examples as CPU tensors. Several threads may call this at once."""


@dataclass(frozen=True)
class Loss:
    """Sums, not means: the engine divides once, so uneven microbatches weigh correctly."""

    total: Tensor
    count: int
    parts: Mapping[str, Tensor] = field(default_factory=dict)  # logged beside the total
    outputs: Mapping[str, Tensor] = field(default_factory=dict)  # for users' loss terms


def totals(results: Sequence[Mapping[str, float]]) -> Counter[str]:
    """For a task whose results are sums by name."""
    sums: Counter[str] = Counter()
    for result in results:
        sums.update(result)
    return sums


class Task(Protocol):
    """An objective. The engine hands it the model: the trained one, or its EMA."""

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss: ...

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Any:
        """What `score` needs of one validation batch, on the CPU: it goes to every process."""

    def score(self, results: Sequence[Any]) -> dict[str, float]:
        """Over the whole validation pass, in order.

        The best checkpoint has the lowest `error`, if there is one, and then the lowest `loss`.
        """


class MeanLossTask(ABC):
    """A task that is validated by the mean of its loss, and of the loss's parts."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss: ...

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> dict[str, float]:
        """The draws are the same at every validation."""
        loss = self.loss(model, batch, rng)
        sums = {name: value.item() for name, value in {"loss": loss.total, **loss.parts}.items()}
        return {**sums, "count": loss.count}

    def score(self, results: Sequence[dict[str, float]]) -> dict[str, float]:
        sums = totals(results)
        count = sums.pop("count")
        return {name: total / count for name, total in sums.items()}
