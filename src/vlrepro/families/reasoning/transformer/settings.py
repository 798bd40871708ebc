"""The keys of `params.yaml`, which explains each, and the rules that tie them together."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomNetwork
from vlrepro.config.schema import (
    Count,
    Limits,
    Name,
    NonNegativeInt,
    Positive,
    Rate,
    Seed,
    Settings,
    require,
)
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.reasoning.settings import (
    DataSettings,
    GenerateSettings,
    SceneSettings,
    ScoringSettings,
)


@dataclass(frozen=True)
class ImageEncoderSettings(Settings):
    architecture: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]
    weights: Name | None
    frozen: bool
    batch_size: Count


@dataclass(frozen=True)
class TextSettings(Settings):
    bert: Name | None
    tokenizer: Name | None
    vocabulary: Annotated[int, Limits(ge=256)]

    def __post_init__(self) -> None:
        require(
            not (self.bert and self.tokenizer),
            "tokenizer",
            "must be null when bert is set, whose weights know only its own pieces.",
        )


@dataclass(frozen=True)
class NetworkSettings(Settings):
    max_pieces: Annotated[int, Limits(ge=8)]
    max_objects: NonNegativeInt
    layers: Count
    heads: Count
    width: Count
    dropout: Rate
    boxes: Literal["sines", "table"]
    head_layers: Literal[1, 2]
    head_width: Count
    loss: Literal["softmax", "binary"]
    custom: CustomNetwork | None = None

    def __post_init__(self) -> None:
        step = math.lcm(self.heads, 4)
        require(
            self.width % step == 0,
            "width",
            f"is shared among {self.heads} heads and a box's 4 sides. Use a multiple of {step}.",
        )


@dataclass(frozen=True)
class TextOnlySettings(Settings):
    steps_share: Positive

    def shortened(self, train: TrainSettings, examples: int) -> TrainSettings:
        """Return the model's training settings, with the baseline's share of its steps."""
        steps = math.ceil(self.steps_share * train.total_steps(examples))
        return replace(train, steps=steps, epochs=None)


@dataclass(frozen=True)
class EvaluateSettings(ScoringSettings):
    sentence_encoder: Name | None


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    scenes: SceneSettings
    image_encoder: ImageEncoderSettings
    text: TextSettings
    network: NetworkSettings
    train: TrainSettings
    text_only: TextOnlySettings
    evaluate: EvaluateSettings
    generate: GenerateSettings
