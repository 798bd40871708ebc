"""Streams VCR's layout into `data/prepared`. Each image is cut up once."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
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
from vlrepro.families.reasoning.splits import Splits
from vlrepro.families.reasoning.vcr import Item, Layout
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


def checked_items(splits: Splits, split: str) -> Iterator[Item]:
    """Only a whole test split may lack its labels."""
    ids, is_labelled = set[int](), None if split == "test" else True
    for item in splits.read(split):
        question = item.question
        has_any = question.answer_label is not None or question.rationale_label is not None
        is_labelled = has_any if is_labelled is None else is_labelled
        if is_labelled and not question.is_labelled:
            lacking = "the answer" if question.answer_label is None else "rationale_label"
            raise wrong(item.place, f"{lacking} is missing")
        if has_any and not is_labelled:
            raise wrong(item.place, "it has a label, unlike the first item", "Label all, or none.")
        if (key := derive_seed(question.id)) in ids:
            raise wrong(item.place, "an earlier item has this annot_id", "Give each its own.")
        ids.add(key)
        yield item


def _write_split(folder: Path, split: str, splits: Splits, data: DataSettings) -> dict[str, Any]:
    numbers: dict[int, int] = {}  # of the images, by a hash, to keep a large set's small

    def numbered() -> Iterator[tuple[Item, int, bool]]:
        for item in checked_items(splits, split):
            is_new = (key := derive_seed(repr(item.picture))) not in numbers
            yield item, numbers.setdefault(key, len(numbers)), is_new

    def cut(job: tuple[Item, int, bool]) -> tuple[Item, int, _Cut | None]:
        item, number, is_new = job
        if not is_new:
            return item, number, None
        image, regions = splits.layout.open_picture(item)
        squares = [stored_square(crop, data, BACKGROUND) for crop in crops(image, regions)]
        image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
        image.info.clear()  # or a comment, which may name a place or a person, would be saved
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
    splits = Splits.by_content(layout, data, folder)
    for note in splits.held.notes():
        say(note)
    if "train" not in splits.held.splits:
        fix = "Add some, or lower data.valid_share and data.test_share."
        if layout.splits_of_rows and "train" not in layout.splits_of_rows:
            fix = 'Every row names a held-out split. Write train as the "split" of some.'
        elif None in splits.held.splits:
            fix = (
                "Its images are also in the held-out splits. Split the source by image, or take "
                "its splits away, so that data.valid_share and data.test_share make them."
            )
        raise UserError(f"{layout.tables['train']} leaves no question to train on. {fix}")
    counts = {split: _write_split(folder, split, splits, data) for split in SPLITS}
    about = {"storage": data.storage, "image_size": data.image_size, "fit": data.fit}
    origin = {"credit": credit, "generated": bool(credit)}
    questions = sum(count["questions"] for count in counts.values())
    tallies = {"rejected": [0, questions], **splits.held.tallies}  # a faulty row stops the stage
    seal(folder, {**about, **origin, "splits": counts, "tallies": tallies})
    return counts
