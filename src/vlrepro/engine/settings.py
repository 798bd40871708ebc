"""How a model is trained. `params.yaml` explains each key."""

import math
from dataclasses import dataclass, field
from typing import Literal

from vlrepro.config.extensions import CustomDecay, CustomOptimizer, LossTerm, require_plain_names
from vlrepro.config.schema import (
    Count,
    Name,
    NonNegative,
    NonNegativeInt,
    Positive,
    Rate,
    Settings,
    Share,
    require,
)
from vlrepro.errors import UserError

# Each name has an entry in a table of optimizers.py.
OptimizerName = Literal["adam", "adamw", "muon", "adafactor"]
DecayName = Literal["linear", "cosine"]


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    steps: Count
    epochs: Positive | None = None
    batch_size: Count
    accumulation: Count = 1
    optimizer: OptimizerName | CustomOptimizer = "adamw"
    learning_rate: Positive
    weight_decay: NonNegative = 0.0
    warmup_steps: NonNegativeInt = 0
    decay: DecayName | CustomDecay = "linear"
    decay_share: Share = 0.0
    clip_norm: Positive | None = None
    averaging_power: NonNegative | None = None
    mixed_precision: bool = False
    deterministic: bool = True
    gradient_checkpointing: bool = False
    log_every_steps: Count = 50
    validate_every_steps: Count = 200
    validation_examples: Count | None = None
    checkpoint_every_steps: Count = 200
    keep_checkpoints: Count = 2
    log_checkpoints: bool = True
    final_weights: Literal["last", "best"] = "last"
    init_from: Name | None = None
    compile: bool = False
    validations_per_epoch: Positive | None = None
    adam_beta2: Rate = 0.99
    adam_epsilon: Positive = 1e-8
    sharded: bool = False
    extra_losses: dict[str, LossTerm] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_plain_names(self.extra_losses, "extra_losses")
        require(
            self.accumulation <= self.batch_size,
            "accumulation",
            f"cannot split a batch of {self.batch_size} into {self.accumulation} parts. "
            "Lower it, or raise batch_size, which counts the examples of a whole update.",
        )

    def total_steps(self, examples: int) -> int:
        """Return the run's length for a training set of that many `examples`."""
        if self.epochs is None:
            return self.steps
        return math.ceil(self.epochs * examples / self.batch_size)

    def validation_interval(self, examples: int) -> int:
        """Return the steps between validations for a training set of that many `examples`."""
        if self.validations_per_epoch is None:
            return self.validate_every_steps
        return max(round(examples / self.batch_size / self.validations_per_epoch), 1)

    def is_sharded(self, processes: int) -> bool:
        return self.sharded and processes > 1

    def require_enough_for(self, processes: int, key: str) -> None:
        """Refuse a batch that is smaller than the number of processes. `key` names the section."""
        if self.batch_size < processes:
            raise UserError(
                f"params.yaml: {key}.batch_size is {self.batch_size}, too few for {processes} "
                f"processes to share. Raise it to {processes} or more, or lower VLREPRO_PROCESSES "
                "or VLREPRO_NODES."
            )

    def unused(self, key: str) -> list[str]:
        """Say which settings a user's function leaves without effect. `key` names the section."""
        notes = []
        if isinstance(self.decay, CustomDecay) and self.decay_share:
            notes.append(
                f"{key}.decay_share is not used, since {self.decay.function} gives the rate of "
                "every step. Set it to 0."
            )
        if isinstance(self.optimizer, CustomOptimizer):
            notes += [
                f"{key}.{name} is not used by {self.optimizer.function}, which gets only "
                f"{key}.optimizer.settings. Set it to {usual}."
                for name in ("adam_beta2", "adam_epsilon")
                if getattr(self, name) != (usual := getattr(TrainSettings, name))
            ]
            notes += [
                f"{key}.optimizer.settings.{name} does not set the rate. Use {key}.learning_rate."
                for name in ("lr", "learning_rate")
                if name in self.optimizer.settings
            ]
        return notes

    def ways_to_save_memory(self, key: str, processes: int = 1) -> str:
        """Advise on the settings that can still save memory. `key` names the section."""
        ways = []
        if self.accumulation * processes < self.batch_size:
            ways.append(f"raise {key}.accumulation (now {self.accumulation})")
        if not self.gradient_checkpointing:
            ways.append(f"set {key}.gradient_checkpointing to true")
        if processes > 1 and not self.sharded:
            ways.append(f"set {key}.sharded to true")
        smaller = "make the network smaller"
        if self.batch_size > 1:
            smaller = f"lower {key}.batch_size (now {self.batch_size}) or {smaller}"
        afresh = f"To start afresh with less, {smaller}."
        return f"To resume with less, {' or '.join(ways)}. {afresh}" if ways else afresh
