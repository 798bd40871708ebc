"""The keys of `params.yaml`, which explains each, and the rules that tie them together."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomNetwork, EvaluationSettings
from vlrepro.config.schema import Count, Limits, Name, NonNegativeInt, Rate, Seed, Settings, require
from vlrepro.data.settings import DataSettings, DownloadSettings, ImageEncoderSettings
from vlrepro.engine.settings import TrainSettings
from vlrepro.errors import UserError


@dataclass(frozen=True)
class SceneSettings(Settings):
    train: Count
    valid: Count
    test: Count
    most_objects: Annotated[int, Limits(ge=2, le=4)]
    side: Annotated[int, Limits(ge=16, le=1024)]

    @property
    def counts(self) -> dict[str, int]:
        return {"train": self.train, "valid": self.valid, "test": self.test}


@dataclass(frozen=True)
class BenchmarkFiles(Settings):
    path: Name | None
    images: Name | None
    only: tuple[Name, ...]

    def local(self, key: Literal["path", "images"], benchmark: str) -> Path | None:
        """Return the file or folder that `key` names, which must exist. None if it names none."""
        if (written := getattr(self, key)) is None:
            return None
        path = Path(written).expanduser()
        if not (path.is_dir() or (key == "path" and path.is_file())):
            kind = "file or folder" if key == "path" else "folder"
            raise UserError(
                f"params.yaml: benchmarks.{benchmark}.{key} is {written}, which is no {kind}. "
                "Correct it, or write null."
            )
        return path


@dataclass(frozen=True)
class BenchmarkSettings(Settings):
    skip_missing_images: bool
    validation: BenchmarkFiles
    own: BenchmarkFiles
    sugarcrepe: BenchmarkFiles
    aro: BenchmarkFiles
    vl_checklist: BenchmarkFiles
    colorswap: BenchmarkFiles
    fg_ovd: BenchmarkFiles
    fg_ovd_negatives: Count | None

    @property
    def sets(self) -> dict[str, BenchmarkFiles]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.type is BenchmarkFiles}


@dataclass(frozen=True)
class TextSettings(Settings):
    parser: Name
    tokenizer: Name | None
    vocabulary: Annotated[int, Limits(ge=256)]
    max_pieces: Annotated[int, Limits(ge=1, le=512)]


@dataclass(frozen=True)
class DecoderSettings(Settings):
    order: Literal["tree", "sequential", "parallel", "mixed"]
    labels: bool
    encoder_layers: Literal[1, 2]
    layers: Count
    heads: Count
    width: Count
    dropout: Rate
    blind_share: Rate
    captions_per_example: Annotated[int, Limits(ge=1, le=64)]
    learns_ends: bool
    custom: CustomNetwork | None = None

    def __post_init__(self) -> None:
        require(
            self.width % self.heads == 0,
            "heads",
            f"is {self.heads}, but it must divide width, {self.width}.",
        )

    @property
    def scoring_order(self) -> Literal["tree", "sequential", "parallel"]:
        return "sequential" if self.order == "mixed" else self.order

    @property
    def writes(self) -> bool:
        """Whether the decoder can write captions, as well as score them."""
        return self.learns_ends and self.scoring_order == "sequential"


@dataclass(frozen=True)
class ComparisonSettings(Settings):
    swaps: NonNegativeInt
    sentence_encoder: Name | None
    models: tuple[Name, ...]

    def __post_init__(self) -> None:
        is_distinct = len(self.models_by_row) == len(self.models)
        require(is_distinct, "models", "has two whose names end alike. Rename or remove one.")

    @property
    def models_by_row(self) -> dict[str, str]:
        """Each of the `models`, by the name of its row in the results."""
        names = (Path(reference.partition("@")[0]).name for reference in self.models)
        rows = ("outside_" + re.sub(r"[^\w-]", "_", name, flags=re.ASCII) for name in names)
        return dict(zip(rows, self.models, strict=True))


@dataclass(frozen=True)
class EvaluateSettings(EvaluationSettings):
    batch_size: Count
    beams: Annotated[int, Limits(ge=1, le=64)]
    length_penalty: float


@dataclass(frozen=True)
class GenerateSettings(Settings):
    count: Annotated[int, Limits(ge=1, le=32)]


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    scenes: SceneSettings
    download: DownloadSettings
    benchmarks: BenchmarkSettings
    image_encoder: ImageEncoderSettings
    text: TextSettings
    decoder: DecoderSettings
    train: TrainSettings
    evaluate: EvaluateSettings
    generate: GenerateSettings
    comparisons: ComparisonSettings
