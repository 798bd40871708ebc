"""Streams VCR's layout into `data/prepared`. Each image is decoded and cut up once."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from vlrepro.data.images import compress
from vlrepro.data.preparation import square_writer, stored_square
from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedWriter
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say
from vlrepro.families.reasoning.questions import wrong
from vlrepro.families.reasoning.regions import BACKGROUND, crops
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.vcr import Item, Layout, open_picture
from vlrepro.io.files import seal
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress

_PREVIEW_SIDE = 384


class _Cut(NamedTuple):
    boxes: np.ndarray
    squares: list[np.ndarray]
    preview: bytes


def _as_row(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _items(layout: Layout, split: str, data: DataSettings) -> Iterator[Item]:
    """For a split that the source lacks, training images are held out with all their questions."""
    shares = {"valid": data.valid_share, "test": data.test_share}
    if split != "train" and (split in layout.splits or not shares[split]):
        return layout.items(split)
    valid, test = (0 if name in layout.splits else share for name, share in shares.items())

    def split_of(item: Item) -> str:
        # From opposite ends, so that a change to one share leaves the other split as it is.
        place = derive_seed("valid", data.split_seed, item.image) / 2**63
        return "valid" if place < valid else "test" if 1 - place < test else "train"

    return (item for item in layout.items("train") if split_of(item) == split)


def checked_items(layout: Layout, split: str, data: DataSettings) -> Iterator[Item]:
    """Only a whole test split may lack its labels."""
    ids, is_labelled = set[int](), None if split == "test" else True
    for item in islice(_items(layout, split, data), data.limit):
        question = item.question
        has_any = question.answer_label is not None or question.rationale_label is not None
        is_labelled = has_any if is_labelled is None else is_labelled
        if is_labelled and not question.is_labelled:
            lacking = "the answer" if question.answer_label is None else "rationale_label"
            raise wrong(item.place, f"{lacking} is missing")
        if has_any and not is_labelled:
            raise wrong(item.place, "it has a label, unlike the first item", "Label all, or none.")
        for path in map(PurePosixPath, filter(None, [item.image, item.metadata])):
            if path.is_absolute() or ".." in path.parts:
                fix = "Give paths inside one folder, and name that in data.image_folder."
                raise wrong(item.place, f"{path} lies where DVC would not see it change", fix)
        if (key := derive_seed(question.id)) in ids:
            raise wrong(item.place, "an earlier item has this annot_id", "Give each its own.")
        ids.add(key)
        yield item


def _write_split(
    folder: Path, split: str, layout: Layout, data: DataSettings, names: set[int]
) -> dict[str, Any]:
    """Adds a hash of each image's name to `names`."""
    numbers: dict[int, int] = {}  # of the images, by a hash, to keep a large set's small

    def numbered() -> Iterator[tuple[Item, int, bool]]:
        for item in checked_items(layout, split, data):
            is_new = (key := derive_seed(repr(item.picture))) not in numbers
            names.add(derive_seed(item.image))
            yield item, numbers.setdefault(key, len(numbers)), is_new

    def cut(job: tuple[Item, int, bool]) -> tuple[Item, int, _Cut | None]:
        item, number, is_new = job
        if not is_new:
            return item, number, None
        image, regions = open_picture(item, layout.images)
        squares = [stored_square(crop, data, BACKGROUND) for crop in crops(image, regions)]
        image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        return item, number, _Cut(regions, squares, compress(image, "jpeg"))

    parts = ("questions", "boxes", "previews")
    questions, boxes, previews = (RaggedWriter(folder, f"{split}-{part}") for part in parts)
    squares = square_writer(folder, f"{split}-regions", data.storage)
    count, is_labelled = 0, False
    with Progress(f"Preparing {split} questions", None) as progress:
        for count, (item, number, new) in enumerate(ordered_map(cut, numbered()), start=1):
            questions.append(_as_row(json.dumps([number, asdict(item.question)]).encode()))
            is_labelled = item.question.is_labelled
            if new:
                boxes.append(new.boxes)
                for square in new.squares:
                    squares.append(square)
                previews.append(_as_row(new.preview))
            progress.update(count)
    for writer in (questions, boxes, previews, squares):
        writer.close()
    return {"questions": count, "images": len(numbers), "labelled": is_labelled}


def prepare(
    layout: Layout, folder: Path, data: DataSettings, credit: str | None
) -> dict[str, dict[str, Any]]:
    """Returns each split's counts. Only generated data has a `credit`."""
    folder.mkdir(parents=True, exist_ok=True)
    if layout.columns:
        say(str(layout.columns))
    names: dict[str, set[int]] = {split: set() for split in SPLITS}
    counts = {split: _write_split(folder, split, layout, data, names[split]) for split in SPLITS}
    if not counts["train"]["questions"]:
        raise UserError(
            f"{layout.tables['train']} leaves no question to train on. Add some, "
            "or lower data.valid_share and data.test_share."
        )
    for split in ("valid", "test"):
        if shared := len(names[split] & names["train"]):
            say(
                f"Warning: {shared} {split} images are also training images, which flatters scores."
            )
    about = {"storage": data.storage, "image_size": data.image_size, "fit": data.fit}
    seal(folder, {**about, "credit": credit, "generated": bool(credit), "splits": counts})
    return counts
