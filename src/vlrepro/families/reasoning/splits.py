"""Holds out images, each with all its questions, for a source that lacks a split."""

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
from vlrepro.families.reasoning.questions import item_error
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.sources import Item, Layout, open_image
from vlrepro.io.parallel import ordered_map


class SourceImage(NamedTuple):
    """An image's path, and the source's own split that names it."""

    split: str
    path: str


@dataclass(frozen=True)
class Splits:
    """The split of each image of a source. A copy of a held-out image may have none."""

    layout: Layout
    limit: int | None  # of the questions in each split
    images: Mapping[SourceImage, str | None]
    hold_out: splits.HoldOut

    @classmethod
    def by_name(cls, layout: Layout, data: DataSettings) -> Self:
        """Split the images as if none were a copy of another. It opens none of them."""
        places = _image_places(layout, layout.items)
        items = [splits.Item(image.path, given=image.split) for image in places]
        return cls._of(layout, data, places, items, copies=np.zeros((0, 2)))

    @classmethod
    def by_content(cls, layout: Layout, data: DataSettings, scratch: Path) -> Self:
        """Split the images, keeping copies together. It opens each that `data.limit` leaves."""
        read = cls.by_name(layout, data).read if data.limit else layout.items
        places = _image_places(layout, read)
        items = []

        def describe(each: SourceImage) -> tuple[splits.Item, np.ndarray]:
            image, file = open_image(layout.images / each.path, places[each])
            pixels = image.size, hashlib.sha256(image.tobytes()).digest()
            return splits.Item(each.path, pixels, each.split), sketch(image, file)

        def sketches() -> Iterator[np.ndarray]:
            """Fill `items` on the way, so that each image is opened once."""
            for item, sketched in ordered_map(describe, places):
                items.append(item)
                yield sketched

        copies = near_copies(sketches(), len(places), scratch)
        return cls._of(layout, data, places, items, copies)

    @classmethod
    def _of(
        cls,
        layout: Layout,
        data: DataSettings,
        images: Iterable[SourceImage],
        items: list[splits.Item],
        copies: np.ndarray,
    ) -> Self:
        shares = {"valid": data.valid_share, "test": data.test_share}
        lacking = {split: share for split, share in shares.items() if split not in layout.splits}
        hold_out = splits.hold_out(items, lacking, partial(_position, data.split_seed), copies)
        return cls(layout, data.limit, dict(zip(images, hold_out.splits, strict=True)), hold_out)

    def read(self, split: str) -> Iterator[Item]:
        """Yield a split's items, in the source's order."""
        if split not in self.images.values():
            return
        own = _source_split(self.layout, split)
        items = self.layout.items(own)
        wanted = (item for item in items if self.images.get(SourceImage(own, item.image)) == split)
        yield from islice(wanted, self.limit)


def _position(seed: int, split: str, image: str) -> float:
    """Return a number from 0 to 1. An image is held out if that is below the split's share.

    The splits take opposite ends of one hash, so that a change to one share leaves the other split.
    """
    position = derive_seed("valid", seed, image) / 2**63
    return position if split == "valid" else 1 - position


def _source_split(layout: Layout, split: str) -> str:
    """Return the source's own split that holds the questions of `split`."""
    return split if split in layout.splits else "train"


def _image_places(layout: Layout, read: Callable[[str], Iterable[Item]]) -> dict[SourceImage, str]:
    """Map the images of the items that `read` gives to the place of each one's first item."""
    places: dict[SourceImage, str] = {}
    for split in SPLITS:
        for item in read(split):
            _require_inside_folder(item)
            places.setdefault(SourceImage(_source_split(layout, split), item.image), item.place)
    return places


def _require_inside_folder(item: Item) -> None:
    for path in map(PurePosixPath, filter(None, [item.image, item.metadata])):
        if path.is_absolute() or ".." in path.parts:
            fix = "Give paths inside one folder, and name that in data.image_folder."
            raise item_error(item.place, f"{path} lies where DVC would not see it change", fix)
