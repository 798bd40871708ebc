"""The shape of a U-Net. `params.yaml` explains each key."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomNetwork
from vlrepro.config.schema import Count, Limits, Name, NonNegative, Settings, Whole, require


@dataclass(frozen=True)
class Aids(Settings):
    """The weight of each one's loss. At 0, its head is not built."""

    early_head: NonNegative
    alignment: NonNegative
    teacher: Name | None

    def __post_init__(self) -> None:
        require(
            self.teacher or not self.alignment,
            "teacher",
            "is null, but alignment needs one. Write timm/resnet18.a1_in1k.",
        )


@dataclass(frozen=True)
class UNetShape(Settings):
    """The tuples hold one entry per level, from the finest resolution to the coarsest."""

    patch_size: Count
    efficient: bool
    widths: Annotated[tuple[int, ...], Limits(min_length=1)]
    residual_blocks: tuple[int, ...]
    attention_blocks: tuple[int, ...]
    attention: tuple[Literal["self", "cross", "both"], ...]
    heads: Count
    context_width: Annotated[int, Limits(ge=2)]
    positions: bool
    sketch_width: Whole
    aids: Aids
    custom: CustomNetwork | None = None

    def __post_init__(self) -> None:
        levels = len(self.widths)
        for key in ("residual_blocks", "attention_blocks", "attention"):
            entries = len(getattr(self, key))
            require(entries == levels, key, f"needs {levels} entries, as in widths, not {entries}.")
        for key, least in {"widths": 4, "residual_blocks": 0, "attention_blocks": 0}.items():
            require(min(getattr(self, key)) >= least, key, f"must all be at least {least}.")
        for width, blocks in zip(self.widths, self.attention_blocks, strict=True):
            require(
                not blocks or width % self.heads == 0,
                "heads",
                f"is {self.heads}, but it must divide {width}, the width of a level that attends.",
            )

    @property
    def stride(self) -> int:
        """How many pixels wide one position of the coarsest level is."""
        return self.patch_size * 2 ** (len(self.widths) - 1 + self.efficient)
