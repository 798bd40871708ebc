"""Settings for captioned images. `params.yaml` explains each key."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vlrepro.schema import Count, Limits, Name, Settings, require

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class DataSettings(Settings):
    source: Name
    limit: Count | None
    image_size: Annotated[int, Limits(ge=4, le=4096)]
    fit: Literal["crop", "pad"]
    split_seed: Annotated[int, Limits(ge=0)]
    valid_share: Annotated[float, Limits(ge=0, lt=1)]
    test_share: Annotated[float, Limits(ge=0, lt=1)]

    def __post_init__(self) -> None:
        require(
            self.valid_share + self.test_share < 1,
            "test_share",
            "and valid_share leave nothing to train on. They must add up to less than 1.",
        )


@dataclass(frozen=True)
class TextEncoderSettings(Settings):
    model: Name
    max_tokens: Annotated[int, Limits(ge=2, le=512)]
    batch_size: Count
    copy_weights: bool
