"""Holds out images with all their questions, for a source that lacks a split."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import numpy as np

from vlrepro.data import splits
from vlrepro.data.lookalikes import near_copies, sketch
from vlrepro.data.settings import SPLITS
from vlrepro.engine.randomness import derive_seed
from vlrepro.families.reasoning.questions import wrong
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.vcr import Item, Layout, open_image
from vlrepro.io.parallel import ordered_map


class Listed(NamedTuple):
    """An image as one of the source's own splits names it."""

    split: str
    image: str


@dataclass(frozen=True)
class Splits:
    """Where each image of a source goes."""

    layout: Layout
    limit: int | None
    images: Mapping[Listed, str | None]
    held: splits.HoldOut

    @classmethod
    def by_name(cls, layout: Layout, data: DataSettings) -> Self:
        """The splits if no image is a copy of another. It opens none of them."""
        listed = _places(layout, layout.items)
        items = [splits.Item(image, given=split) for split, image in listed]
        return cls._of(layout, data, listed, items, np.zeros((0, 2)))

    @classmethod
    def by_content(cls, layout: Layout, data: DataSettings, scratch: Path) -> Self:
        """The splits with copies on one side. It opens each image that `data.limit` leaves."""
        listed = _places(layout, cls.by_name(layout, data).read if data.limit else layout.items)
        items = []

        def described(each: Listed) -> tuple[splits.Item, np.ndarray]:
            image, file = open_image(layout.images / each.image, listed[each])
            pixels = image.size, hashlib.sha256(image.tobytes()).digest()
            return splits.Item(each.image, pixels, each.split), sketch(image, file)

        def sketches() -> Iterator[np.ndarray]:
            for item, sketched in ordered_map(described, listed):
                items.append(item)
                yield sketched

        copies = near_copies(sketches(), len(listed), scratch)
        return cls._of(layout, data, listed, items, copies)

    @classmethod
    def _of(
        cls,
        layout: Layout,
        data: DataSettings,
        listed: Iterable[Listed],
        items: list[splits.Item],
        copies: np.ndarray,
    ) -> Self:
        shares = {"valid": data.valid_share, "test": data.test_share}
        lacking = {split: share for split, share in shares.items() if split not in layout.splits}
        held = splits.hold_out(items, lacking, partial(_draw, data.split_seed), copies)
        return cls(layout, data.limit, dict(zip(listed, held.splits, strict=True)), held)

    def read(self, split: str) -> Iterator[Item]:
        """Yields a split's questions, in the source's order."""
        own = _own_split(self.layout, split)
        items = self.layout.items(own) if split in self.images.values() else []
        wanted = (item for item in items if self.images.get(Listed(own, item.image)) == split)
        return islice(wanted, self.limit)


def _draw(seed: int, split: str, image: str) -> float:
    """From opposite ends of one hash, so that a change to one share leaves the other split."""
    position = derive_seed("valid", seed, image) / 2**63
    return position if split == "valid" else 1 - position


def _own_split(layout: Layout, split: str) -> str:
    """The source's split that holds the questions of ours."""
    return split if split in layout.splits else "train"


def _places(layout: Layout, read: Callable[[str], Iterable[Item]]) -> dict[Listed, str]:
    """Lists the images of the items that `read` gives, each with the place of its first one."""
    places: dict[Listed, str] = {}
    for split in SPLITS:
        for item in read(split):
            for path in map(PurePosixPath, filter(None, [item.image, item.metadata])):
                if path.is_absolute() or ".." in path.parts:
                    fix = "Give paths inside one folder, and name that in data.image_folder."
                    raise wrong(item.place, f"{path} lies where DVC would not see it change", fix)
            places.setdefault(Listed(_own_split(layout, split), item.image), item.place)
    return places
