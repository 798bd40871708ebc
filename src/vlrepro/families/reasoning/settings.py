"""The keys of `params.yaml`, which explains each, and the rules that tie them together."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomNetwork, EvaluationSettings
from vlrepro.config.schema import (
    Count,
    Limits,
    Name,
    Positive,
    Rate,
    Seed,
    Settings,
    Share,
    Whole,
    require,
)
from vlrepro.data.settings import require_encoding
from vlrepro.engine.settings import TrainSettings


@dataclass(frozen=True)
class DataSettings(Settings):
    source: Name
    image_folder: Name | None
    limit: Count | None
    image_size: Annotated[int, Limits(ge=16, le=1024)]
    fit: Literal["crop", "pad"]
    storage: Literal["pixels", "png", "jpeg"]
    split_seed: Whole
    valid_share: Rate
    test_share: Rate
    encoding: Name | None
    max_cut_share: Share
    credit: Name | None = None

    def __post_init__(self) -> None:
        require_encoding(self.encoding)
        is_some_left = self.valid_share + self.test_share < 1
        require(is_some_left, "test_share", "and valid_share leave nothing to train on. Lower one.")


@dataclass(frozen=True)
class SceneSettings(Settings):
    train: Count
    valid: Whole
    test: Whole
    questions: Count
    side: Annotated[int, Limits(ge=48, le=2048)]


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
    max_objects: Whole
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
        steps = math.ceil(self.steps_share * train.total_steps(examples))
        return replace(train, steps=steps, epochs=None)


@dataclass(frozen=True)
class EvaluateSettings(EvaluationSettings):
    batch_size: Count
    sentence_encoder: Name | None


@dataclass(frozen=True)
class GenerateSettings(Settings):
    count: Annotated[int, Limits(ge=1, le=32)]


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
