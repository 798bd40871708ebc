"""What a family gives the engine: a dataset, and a task that computes the loss."""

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
    """Training or validation examples. A dataset may have two further members.

    `to_device(batch, device)` moves a batch in its own way, to keep some tensors on the CPU or to
    run a frozen encoder. It is called in the training thread.

    `buckets` has a number for each example, if they differ in shape. No batch mixes buckets.
    """

    def __len__(self) -> int: ...

    def batch(self, rows: np.ndarray, rng: Randomness) -> Batch:
        """Return the examples at `rows` as CPU tensors. Several threads may call this at once."""


@dataclass(frozen=True)
class Loss:
    """A microbatch's loss, as sums over `count` items.

    The engine divides once for the whole batch, so uneven microbatches weigh correctly.
    """

    total: Tensor
    count: int
    parts: Mapping[str, Tensor] = field(default_factory=dict)  # logged beside the total
    outputs: Mapping[str, Tensor] = field(default_factory=dict)  # for users' loss terms


def totals(results: Sequence[Mapping[str, float]]) -> Counter[str]:
    """Add up validation results that are sums by name."""
    sums: Counter[str] = Counter()
    for result in results:
        sums.update(result)
    return sums


class Task(Protocol):
    """An objective. The engine hands it the model: the trained one, or its EMA."""

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss: ...

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Any:
        """Return what `score` needs of one batch, on the CPU, since it goes to every process."""

    def score(self, results: Sequence[Any]) -> dict[str, float]:
        """Compute the validation scores from the results of all batches, which are in order.

        The best checkpoint has the lowest `error`, if there is one, and then the lowest `loss`.
        """


class MeanLossTask(ABC):
    """A task that is validated by the mean of its loss, and of the loss's parts."""

    @abstractmethod
    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss: ...

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> dict[str, float]:
        """Return the batch's sums. `rng` gives the same noise at every validation."""
        loss = self.loss(model, batch, rng)
        sums = {name: value.item() for name, value in {"loss": loss.total, **loss.parts}.items()}
        return {**sums, "count": loss.count}

    def score(self, results: Sequence[dict[str, float]]) -> dict[str, float]:
        sums = totals(results)
        count = sums.pop("count")
        return {name: total / count for name, total in sums.items()}
