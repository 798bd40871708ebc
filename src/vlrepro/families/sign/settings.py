"""The keys of `params.yaml`, which explains each, and the rules that tie them together."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomNetwork, EvaluationSettings
from vlrepro.config.schema import (
    Count,
    Limits,
    Name,
    NonNegative,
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
from vlrepro.metrics.gloss_cleanup import Protocol

GENERATED_SIGNER = "generated-signer"  # as `data.source`
ENSEMBLE, BEST = "ensemble", "best"  # as `decode.head`
_Filled = Limits(min_length=1)


def _require_names(groups: dict[str, tuple] | None, key: str) -> None:
    for name, members in (groups or {}).items():
        is_plain = re.fullmatch(r"[\w-]+", name) and name not in (ENSEMBLE, BEST)
        advice = f"Use letters, digits, _ and -, and neither {ENSEMBLE} nor {BEST}."
        require(is_plain, key, f"has the name {name!r}. {advice}")
        require(members, key, f"has nothing under {name!r}. Fill it, or remove it.")


@dataclass(frozen=True)
class ClipSettings(Settings):
    """The `data` of both variants."""

    source: Name
    skeleton: Literal[
        "auto", "coco-wholebody", "mediapipe-holistic", "kinect", "kinect-head-first", "other"
    ]
    third_channel: Literal["auto", "confidence", "depth", "ignore"]
    min_confidence: NonNegative
    upper_case: bool
    limit: Count | None
    split_seed: Whole
    valid_share: Rate
    test_share: Rate
    split_by: Literal["auto", "clip", "signer"]
    encoding: Name | None
    max_rejected_share: Share
    credit: Name | None = None

    def __post_init__(self) -> None:
        is_some_left = self.valid_share + self.test_share < 1
        require(is_some_left, "test_share", "and valid_share leave nothing to train on. Lower one.")
        require_encoding(self.encoding)


@dataclass(frozen=True, kw_only=True)
class DataSettings(ClipSettings):
    max_cut_share: Share


@dataclass(frozen=True)
class SignerSettings(Settings):
    train: Annotated[int, Limits(ge=1, le=20000)]
    valid: Annotated[int, Limits(ge=0, le=2000)]
    test: Annotated[int, Limits(ge=0, le=2000)]
    clips_per_person: Count


@dataclass(frozen=True)
class KeypointSettings(Settings):
    streams: dict[str, tuple[Whole | str, ...]] | None
    normalise: Literal["body", "frame", "signer"]
    frame: tuple[Positive, Positive] | None
    anchor: Whole | None
    motion: bool
    bones: bool | tuple[tuple[Whole, Whole], ...]
    max_frames: Annotated[int, Limits(ge=8)]
    shoulders: tuple[Whole, Whole] | None

    def __post_init__(self) -> None:
        require(
            len(set(self.shoulders or (0, 1))) == 2, "shoulders", "must be two different joints."
        )
        _require_names(self.streams, "streams")
        for members in (self.streams or {}).values():
            for text in (member for member in members if isinstance(member, str)):
                span = re.fullmatch(r"(\d{1,5})-(\d{1,5})", text)
                advice = "Write joint numbers from 0, or rising spans such as 91-111."
                require(span and int(span[1]) <= int(span[2]), "streams", f"has {text!r}. {advice}")
        require(
            self.normalise != "frame" or self.frame,
            "frame",
            "is null, but normalise is frame. Give the video's [width, height].",
        )


@dataclass(frozen=True)
class AugmentSettings(Settings):
    length: tuple[Positive, Positive]
    frames: Literal["random", "smooth"]
    warp: Rate
    rotation: Annotated[float, Limits(ge=0, le=180)]
    stretch: Rate
    shift: NonNegative
    shear: NonNegative
    joint_shift: NonNegative

    def __post_init__(self) -> None:
        require(self.length[0] <= self.length[1], "length", "must be [shortest, longest].")


@dataclass(frozen=True)
class NetworkSettings(Settings):
    joint_weights: bool
    input_width: Count
    widths: Annotated[tuple[Count, ...], _Filled]
    query_widths: tuple[Count, ...]
    kernels: tuple[Count, ...]
    strides: tuple[Count, ...]
    attention_heads: Count
    output_heads: dict[str, tuple[Name, ...]] | None
    head_width: Count
    head_hidden: Count
    dropout: Rate
    distillation: NonNegative
    custom: CustomNetwork | None = None

    def __post_init__(self) -> None:
        for key in ("query_widths", "kernels", "strides"):
            blocks = len(self.widths)
            require(len(getattr(self, key)) == blocks, key, f"needs {blocks} values, like widths.")
        require(all(kernel % 2 for kernel in self.kernels), "kernels", "must be odd.")
        _require_names(self.output_heads, "output_heads")

    @property
    def frames_per_step(self) -> int:
        return math.prod(self.strides)


@dataclass(frozen=True)
class TranslatorSettings(Settings):
    model: Name | None
    language: Name | None
    layers: Count
    heads: Count
    width: Count
    vocabulary: Annotated[int, Limits(ge=256)]
    mapper: Literal["projection", "embedding"]
    dropout: Rate
    attention_dropout: Rate

    def __post_init__(self) -> None:
        problem = f"is shared among {self.heads} heads. Use a multiple of that."
        require(self.width % self.heads == 0, "width", problem)
        require(self.model or not self.language, "language", "needs a model. Write null.")


@dataclass(frozen=True)
class SearchSettings(Settings):
    beams: Count
    length_penalty: float
    max_pieces: Count


@dataclass(frozen=True)
class TranslationSettings(Settings):
    enabled: bool
    network: TranslatorSettings
    label_smoothing: Rate
    mapper_rate: Positive
    recogniser_rate: NonNegative
    validation_search: SearchSettings
    train: TrainSettings


@dataclass(frozen=True)
class ScoringSettings(Settings):
    protocol: Protocol
    level: Literal["word", "char"]


@dataclass(frozen=True)
class DecodeSettings(Settings):
    head: Name
    beams: Count
    gloss_model_order: Count | None
    gloss_model_weights: Annotated[tuple[NonNegative, ...], _Filled]
    gloss_bonuses: Annotated[tuple[float, ...], _Filled]
    text: SearchSettings


@dataclass(frozen=True)
class EvaluateSettings(EvaluationSettings):
    pass


@dataclass(frozen=True)
class GenerateSettings(Settings):
    count: Annotated[int, Limits(ge=1, le=32)]
    frames_per_second: Annotated[float, Limits(ge=1, le=50)]


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    signer: SignerSettings
    keypoints: KeypointSettings
    augment: AugmentSettings
    network: NetworkSettings
    train: TrainSettings
    translation: TranslationSettings
    scoring: ScoringSettings
    decode: DecodeSettings
    evaluate: EvaluateSettings
    generate: GenerateSettings
