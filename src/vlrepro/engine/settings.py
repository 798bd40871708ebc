"""How a model is trained. `params.yaml` explains each key."""

import math
from dataclasses import dataclass
from typing import Literal

from vlrepro.schema import (
    Count,
    Name,
    NonNegative,
    Positive,
    Rate,
    Settings,
    Share,
    Whole,
    require,
)


@dataclass(frozen=True)
class TrainSettings(Settings):
    steps: Count
    epochs: Positive | None
    batch_size: Count
    accumulation: Count
    optimizer: Literal["adam", "adamw", "muon", "adafactor"]
    learning_rate: Positive
    weight_decay: NonNegative
    warmup_steps: Whole
    decay: Literal["linear", "cosine"]
    decay_share: Share
    clip_norm: Positive | None
    averaging_power: NonNegative | None
    mixed_precision: bool
    deterministic: bool
    gradient_checkpointing: bool
    log_every_steps: Count
    validate_every_steps: Count
    validation_examples: Count | None
    checkpoint_every_steps: Count
    keep_checkpoints: Count
    log_checkpoints: bool
    final_weights: Literal["last", "best"]
    init_from: Name | None
    compile: bool = False
    validations_per_epoch: Positive | None = None
    adam_beta2: Rate = 0.99
    adam_epsilon: Positive = 1e-8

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

    def validation_interval(self, examples: int) -> int:
        if self.validations_per_epoch is None:
            return self.validate_every_steps
        return max(round(examples / self.batch_size / self.validations_per_epoch), 1)
