"""What a family gives the engine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness

Batch = Mapping[str, Tensor]


class Examples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, rows: np.ndarray, rng: Randomness) -> Batch:
        """The given examples as CPU tensors."""


@dataclass(frozen=True)
class Loss:
    """Sums, not means: the engine divides once, so uneven microbatches weigh correctly."""

    total: Tensor
    count: int
    parts: Mapping[str, Tensor] = field(default_factory=dict)


class Task(Protocol):
    """An objective. The engine hands it the model: the trained one, or its average."""

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss: ...

    def validate(
        self, model: nn.Module, batches: Iterable[tuple[Batch, Randomness]]
    ) -> dict[str, float]:
        """Scores over the whole pass. The best checkpoint has the lowest `loss`."""
