"""How a model is trained. `params.yaml` explains each key."""

import math
from dataclasses import dataclass
from typing import Literal

from vlrepro.schema import Settings, limited, require


@dataclass(frozen=True)
class TrainSettings(Settings):
    steps: int = limited(ge=1)
    epochs: float | None = limited(gt=0)
    batch_size: int = limited(ge=1)
    accumulation: int = limited(ge=1)
    optimizer: Literal["adamw", "muon", "adafactor"]
    learning_rate: float = limited(gt=0)
    weight_decay: float = limited(ge=0)
    warmup_steps: int = limited(ge=0)
    decay: Literal["linear", "cosine"]
    decay_share: float = limited(ge=0, le=1)
    clip_norm: float | None = limited(gt=0)
    averaging_power: float | None = limited(ge=0)
    mixed_precision: bool
    log_every_steps: int = limited(ge=1)
    validate_every_steps: int = limited(ge=1)
    validation_examples: int | None = limited(ge=1)
    checkpoint_every_steps: int = limited(ge=1)
    keep_checkpoints: int = limited(ge=1)
    log_checkpoints: bool
    final_weights: Literal["last", "best"]
    init_from: str | None

    def __post_init__(self) -> None:
        require(
            self.accumulation <= self.batch_size,
            "accumulation",
            f"cannot split a batch of {self.batch_size} into {self.accumulation} parts. "
            "Lower it, or raise batch_size, which counts the examples of a whole update.",
        )

    def total_steps(self, examples: int) -> int:
        if self.epochs is None:
            return self.steps
        return math.ceil(self.epochs * examples / self.batch_size)
