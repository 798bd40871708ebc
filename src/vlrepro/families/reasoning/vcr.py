"""A source as VCR lays it out: a table for each split, and `vcr1images/` with their boxes."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.images import decode, read_image_file
from vlrepro.data.records import EXTENSIONS, Record, has_extension, warn_of_unread_splits
from vlrepro.data.rows import Rejected
from vlrepro.data.settings import SCENES
from vlrepro.errors import UserError
from vlrepro.families.reasoning.questions import (
    Question,
    names_of,
    plain,
    read_question,
    shown,
    wrong,
)
from vlrepro.families.reasoning.regions import BACKGROUND, read_boxes
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.tables import Columns, read_questions, split_of
from vlrepro.io.textfiles import is_damaged, read_text

IMAGES = "vcr1images"
# The names of a folder's tables. The first that is there counts.
_STEMS = {"train": ("train",), "valid": ("val", "valid", "validation", "dev"), "test": ("test",)}
_SUFFIXES = ".jsonl", ".jsonl.gz", ".csv", ".tsv", ".parquet"


@dataclass(frozen=True)
class Item:
    question: Question
    image: str
    metadata: str | None
    boxes: Any  # if the record has them itself
    place: str

    @property
    def picture(self) -> tuple[str, str | None, str, int]:
        """Items that are alike in this share their regions."""
        return self.image, self.metadata, json.dumps(self.boxes), len(self.question.names)


@dataclass(frozen=True)
class Layout:
    tables: dict[str, Path]  # by split
    images: Path
    encoding: str | None = None

    @cached_property
    def columns(self) -> Columns | None:
        return Columns.of(self.tables["train"], self.encoding)

    @cached_property
    def splits_of_rows(self) -> set[str]:
        """Those that the training table's rows belong to."""
        records = read_questions(self.tables["train"], self.encoding)
        return {split_of(record, place) for place, record in records}

    @property
    def splits(self) -> set[str]:
        return {*self.tables, *self.splits_of_rows}

    def _records(self, split: str) -> Iterator[tuple[str, Record]]:
        if split in self.splits_of_rows:
            for place, record in read_questions(self.tables["train"], self.encoding):
                if split_of(record, place) == split:
                    yield place, record
        if split != "train" and split in self.tables:
            yield from read_questions(self.tables[split], self.encoding)

    def items(self, split: str) -> Iterator[Item]:
        for number, (place, record) in enumerate(self._records(split), start=1):
            if self.columns:
                yield read_item(self.columns.in_vcr_form(record, place), place, f"{split}-{number}")
            else:
                yield read_item(record, place, f"{split}-{place.rpartition(' ')[2]}")

    def open_picture(self, item: Item) -> tuple[Image.Image, np.ndarray]:
        return open_picture(item, self.images, partial(read_text, encoding=self.encoding))


def source_path(data: DataSettings) -> Path | None:
    """None for generated scenes."""
    if data.source == SCENES:
        return None
    path = Path(data.source).expanduser()
    is_table = path.is_file() and has_extension(path, "|".join(EXTENSIONS.values()))
    if not (path.is_dir() or is_table):
        raise UserError(
            f"params.yaml: data.source is {data.source}, which is no folder or table. Name a CSV, "
            f"TSV, JSON Lines or Parquet file, the folder that holds train.jsonl, or {SCENES}."
        )
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _tables_in(folder: Path) -> dict[str, Path]:
    files, tables = {path.name.lower(): path for path in folder.iterdir()}, dict[str, Path]()
    for split, stems in _STEMS.items():
        # Beside JSON Lines, as VCR has them, a CSV file may be anything.
        is_json = "train" in tables and ".jsonl" in tables["train"].name.lower()
        names = [stem + end for end in _SUFFIXES for stem in stems if "json" in end or not is_json]
        if name := next(filter(files.__contains__, names), None):
            tables[split] = files[name]
    if "train" not in tables:
        raise UserError(
            f"{folder} holds no train.jsonl, .csv, .tsv or .parquet. Name the folder that does in "
            "data.source, or a table itself."
        )
    warn_of_unread_splits(tables)
    return tables


def find_layout(
    source: Path, image_folder: str | None = None, encoding: str | None = None
) -> Layout:
    folder = source.parent if source.is_file() else source
    tables = {"train": source} if source.is_file() else _tables_in(folder)
    if image_folder is None:
        return Layout(tables, images_beside(folder), encoding)
    if not (images := Path(image_folder).expanduser()).is_dir():
        raise UserError(
            f"params.yaml: data.image_folder is {image_folder}, which is no folder. Correct it, "
            f"or write null for {IMAGES} beside train.jsonl."
        )
    return Layout(tables, images, encoding)


def images_beside(folder: Path) -> Path:
    """Unpacking an archive into a folder of its name doubles that name."""
    return next(filter(Path.is_dir, [folder / IMAGES / IMAGES, folder / IMAGES]), folder)


def _name(record: Mapping[str, Any], key: str, place: str) -> str | None:
    value = plain(record.get(key))
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value is not None and not isinstance(value, str):
        raise wrong(place, f"{key} is {shown(value)}, not the path of a file")
    return value.strip().replace("\\", "/") if value else None


def read_item(record: Mapping[str, Any], place: str, id: str) -> Item:
    """`id` serves if the record has none."""
    if (given := plain(record.get("annot_id"))) is not None:
        id = str(given)
        if is_damaged(id):
            raise wrong(place, "annot_id is not valid Unicode", "Save the file as UTF-8.")
        place = f"{place}, item {id[:80]!r}"
    if not (image := _name(record, "img_fn", place)):
        raise wrong(place, "img_fn is missing")
    metadata, boxes = _name(record, "metadata_fn", place), plain(record.get("boxes"))
    names = object_names(record, boxes, place)
    question = read_question(record, id, names, place)
    return Item(question, image, metadata, boxes, place)


def object_names(record: Mapping[str, Any], boxes: Any, place: str) -> list[str]:
    objects = plain(record.get("objects"))
    unnamed = ["object"] * (len(boxes) if isinstance(boxes, list) else 0)
    return names_of(unnamed if objects is None else objects, place)


def _metadata(path: Path, place: str, read: Callable[[Path], str]) -> Mapping[str, Any]:
    if not os.path.isfile(path):  # noqa: PTH113  (pathlib's raises on a name that is too long)
        raise wrong(place, f"its metadata, {path}, is missing", "Unpack the images again.")
    try:
        content = json.loads(read(path), strict=False)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or "boxes" not in content:
        raise wrong(place, f'{path} is not a JSON object with "boxes"', "Unpack it again.")
    return content


def regions_of(boxes: Any, size: tuple[int, int], objects: int, place: str) -> np.ndarray:
    """Without any boxes, every object stands for the whole image."""
    regions = read_boxes([] if boxes is None else boxes, size, place)
    if len(regions) not in (1, 1 + objects):
        raise wrong(place, f"there are {len(regions) - 1} boxes for {objects} objects")
    return regions


def _fitting(stated: Any, size: tuple[int, int], item: Item) -> tuple[int, int]:
    (width, height), scale = stated, max(size) / max(stated)
    if max(abs(width * scale - size[0]), abs(height * scale - size[1])) > 2 + 0.01 * max(size):
        raise wrong(
            item.place,
            f"{item.metadata} is for a {width} by {height} image, but {item.image} is {size[0]} "
            f"by {size[1]} when upright",
            "Give the boxes for the image as a viewer shows it.",
        )
    return width, height


def open_image(path: Path, place: str) -> tuple[Image.Image, bytes]:
    """Reads an image, and returns its file's content too."""
    try:
        content = read_image_file(path)
        return decode(content, BACKGROUND), content
    except (Rejected, ValueError) as reason:
        fix = "Correct its path, or name the images' folder in data.image_folder."
        raise wrong(place, f"{path} cannot be used: {reason}", fix) from None


def open_picture(
    item: Item, folder: Path, read: Callable[[Path], str] = read_text
) -> tuple[Image.Image, np.ndarray]:
    """Reads an item's image and its regions. `read` decodes the file of boxes."""
    image, _ = open_image(folder / item.image, item.place)
    boxes, size = item.boxes, image.size
    if boxes in (None, []) and item.metadata:
        metadata = _metadata(folder / item.metadata, item.place, read)
        boxes, stated = metadata["boxes"], [metadata.get(key, "") for key in ("width", "height")]
        # The boxes stay right for images that were shrunk afterwards.
        if all(type(side) in (int, float) and 1 <= side < 1e9 for side in stated):
            size = _fitting(stated, image.size, item)
        if metadata["boxes"] == [] and item.question.names:
            raise wrong(item.place, f"{item.metadata} has no boxes for the item's objects")
    return image, regions_of(boxes, size, len(item.question.names), item.place)
