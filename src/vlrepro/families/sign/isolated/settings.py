"""The keys of `params.yaml`, which explains each."""

from dataclasses import dataclass
from typing import Annotated

from vlrepro.config.extensions import CustomNetwork, EvaluationSettings
from vlrepro.config.schema import Count, Limits, Rate, Seed, Settings, require
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.sign.settings import (
    ClipSettings,
    GenerateSettings,
    KeypointSettings,
    PoseAugmentSettings,
    SignerSettings,
)


@dataclass(frozen=True)
class AugmentSettings(PoseAugmentSettings):
    trim: Annotated[float, Limits(ge=0, lt=0.5)]


@dataclass(frozen=True)
class NetworkSettings(Settings):
    width: Count
    strides: Annotated[tuple[Count, ...], Limits(min_length=1)]
    kernel: Count
    members: Count
    dropout: Rate
    label_smoothing: Rate
    custom: CustomNetwork | None = None

    def __post_init__(self) -> None:
        require(self.kernel % 2, "kernel", "must be odd.")


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: ClipSettings
    signer: SignerSettings
    keypoints: KeypointSettings
    augment: AugmentSettings
    network: NetworkSettings
    train: TrainSettings
    evaluate: EvaluationSettings
    generate: GenerateSettings
