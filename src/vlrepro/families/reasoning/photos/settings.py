"""The keys of `params.yaml`, which explains each."""

from dataclasses import dataclass

from vlrepro.config.extensions import CustomNetwork
from vlrepro.config.schema import Count, Name, NonNegative, Rate, Seed, Settings
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.reasoning.settings import (
    DataSettings,
    GenerateSettings,
    SceneSettings,
    ScoringSettings,
)


@dataclass(frozen=True)
class ImageEncoderSettings(Settings):
    model: Name
    batch_size: Count
    copy_weights: bool


@dataclass(frozen=True)
class TextEncoderSettings(Settings):
    model: Name
    copy_weights: bool


@dataclass(frozen=True)
class NetworkSettings(Settings):
    width: Count
    head_width: Count
    feature_dropout: Rate
    dropout: Rate
    contrastive_weight: NonNegative
    custom: CustomNetwork | None = None


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    scenes: SceneSettings
    image_encoder: ImageEncoderSettings
    text_encoder: TextEncoderSettings
    network: NetworkSettings
    train: TrainSettings
    evaluate: ScoringSettings
    generate: GenerateSettings
