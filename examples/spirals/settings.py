from dataclasses import dataclass

from vlrepro.config.extensions import EvaluationSettings
from vlrepro.config.schema import Count, NonNegative, Seed, Settings
from vlrepro.engine.settings import TrainSettings


@dataclass(frozen=True)
class DataSettings(Settings):
    points: Count
    noise: NonNegative


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    width: Count
    train: TrainSettings
    evaluate: EvaluationSettings
