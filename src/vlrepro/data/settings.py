"""Settings for captioned images. `params.yaml` explains each key."""

from dataclasses import dataclass
from typing import Literal

from vlrepro.schema import Settings, limited, require

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class DataSettings(Settings):
    source: str = limited(min_length=1)
    limit: int | None = limited(ge=1)
    image_size: int = limited(ge=4, le=4096)
    fit: Literal["crop", "pad"]
    split_seed: int = limited(ge=0)
    valid_share: float = limited(ge=0, lt=1)
    test_share: float = limited(ge=0, lt=1)

    def __post_init__(self) -> None:
        require(
            self.valid_share + self.test_share < 1,
            "test_share",
            "and valid_share leave nothing to train on. They must add up to less than 1.",
        )


@dataclass(frozen=True)
class TextEncoderSettings(Settings):
    model: str = limited(min_length=1)
    max_tokens: int = limited(ge=2, le=512)
    batch_size: int = limited(ge=1)
    copy_weights: bool
