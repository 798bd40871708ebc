"""Reads a user's source: its tables of questions, and their images and boxes.

A source is one table, or a folder with a table for each split. VCR's has the images in
`vcr1images/`, each beside a file of its boxes. An image's *regions* are the entire image, and then
each object's box.
"""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.images import decode, read_image_file
from vlrepro.data.records import EXTENSIONS, PlacedRecords, has_extension, warn_of_unread_splits
from vlrepro.data.rows import Rejected
from vlrepro.data.settings import SCENES
from vlrepro.errors import UserError
from vlrepro.families.reasoning.questions import (
    Question,
    excerpt,
    item_error,
    json_value,
    name_objects,
    read_question,
)
from vlrepro.families.reasoning.settings import DataSettings, SharedParams
from vlrepro.families.reasoning.tables import Columns, read_questions, split_of
from vlrepro.io.links import folder_outside, hashable_folder, require_outside_outputs
from vlrepro.io.textfiles import is_damaged, read_text

VCR_IMAGES = "vcr1images"
VCR_STEMS = {"train": "train", "valid": "val", "test": "test"}  # of its tables, by split
BACKGROUND = (255, 255, 255)  # behind transparency and padding
# The names that a folder's tables may have. The first that is there counts.
_STEMS = {"train": ("train",), "valid": ("val", "valid", "validation", "dev"), "test": ("test",)}
_JSON_SUFFIXES = ".jsonl", ".jsonl.gz"
_SUFFIXES = *_JSON_SUFFIXES, ".csv", ".tsv", ".parquet"


@dataclass(frozen=True)
class Item:
    """A question of a source, with the paths of its image and of its boxes' file."""

    question: Question
    image: str
    metadata: str | None
    boxes: Any  # unchecked, if the record has them itself
    place: str

    @property
    def regions_key(self) -> tuple[str, str | None, str, int]:
        """What items that share their regions have in common."""
        return self.image, self.metadata, json.dumps(self.boxes), len(self.question.names)


@dataclass(frozen=True)
class Layout:
    """Where a source's tables and images are."""

    tables: dict[str, Path]  # by split
    images: Path
    encoding: str | None = None

    @cached_property
    def columns(self) -> Columns | None:
        """How a plain table is read, or None for VCR's own records."""
        return Columns.of(self.tables["train"], self.encoding)

    @cached_property
    def splits_of_rows(self) -> set[str]:
        """The splits that the training table's rows belong to."""
        records = read_questions(self.tables["train"], self.encoding)
        return {split_of(record, place) for place, record in records}

    @property
    def splits(self) -> set[str]:
        """The splits that the source has itself."""
        return {*self.tables, *self.splits_of_rows}

    def items(self, split: str) -> Iterator[Item]:
        """Yield the items of one of the source's own splits."""
        for number, (place, record) in enumerate(self._records(split), start=1):
            if self.columns:
                yield read_item(self.columns.in_vcr_form(record, place), place, f"{split}-{number}")
            else:
                line = place.rpartition(" ")[2]
                yield read_item(record, place, f"{split}-{line}")

    def open_regions(self, item: Item) -> tuple[Image.Image, np.ndarray]:
        """Return an item's image, and its regions' boxes."""
        return open_regions(item, self.images, partial(read_text, encoding=self.encoding))

    def _records(self, split: str) -> PlacedRecords:
        if split in self.splits_of_rows:
            for place, record in read_questions(self.tables["train"], self.encoding):
                if split_of(record, place) == split:
                    yield place, record
        if split != "train" and split in self.tables:
            yield from read_questions(self.tables[split], self.encoding)


# Finding the files


def source_links(params: SharedParams) -> dict[str, Path | None]:
    """Find a local `data.source` and its images, so that DVC sees when they change."""
    data = params.data
    if not (source := source_path(data)):
        return {"source": None, "images": None}
    require_outside_outputs(source, f"params.yaml: data.source is {data.source}")
    layout = find_layout(source, data.image_folder, data.encoding)
    folder = layout.images.resolve()
    if source.is_file() and not data.image_folder:  # the table's folder may hold much else
        items = (item for split in layout.splits for item in layout.items(split))
        parents = {(folder / item.image).parent for item in items}
        used = folder_outside(source, filter(os.path.isdir, parents))
        return {"source": source, "images": hashable_folder(used, data.source)}
    require_outside_outputs(folder, f"The images are in {folder}")
    return {"source": source, "images": None if folder.is_relative_to(source) else folder}


def source_path(data: DataSettings) -> Path | None:
    """Return the folder or table that `data.source` names, or None for generated scenes."""
    if data.source == SCENES:
        return None
    path = Path(data.source).expanduser()
    if path.is_dir():
        return path.resolve()
    if path.is_file() and has_extension(path, "|".join(EXTENSIONS.values())):
        return path.parent.resolve() / path.name
    raise UserError(
        f"params.yaml: data.source is {data.source}, which is no folder or table. Name a CSV, TSV, "
        "JSON, JSON Lines, Parquet or Arrow file, the folder that holds train.jsonl, .csv, .tsv "
        f"or .parquet, or {SCENES}."
    )


def find_layout(
    source: Path, image_folder: str | None = None, encoding: str | None = None
) -> Layout:
    """Find the tables and the images of a source, which is a table or a folder."""
    folder = source.parent if source.is_file() else source
    tables = {"train": source} if source.is_file() else _tables_in(folder)
    if image_folder is None:
        return Layout(tables, images_beside(folder), encoding)
    if not (images := Path(image_folder).expanduser()).is_dir():
        raise UserError(
            f"params.yaml: data.image_folder is {image_folder}, which is no folder. Correct it, "
            f"or write null for the table's own folder, or {VCR_IMAGES} there."
        )
    return Layout(tables, images, encoding)


def images_beside(folder: Path) -> Path:
    """Return where the paths of images start, for the tables in `folder`."""
    # Unpacking an archive into a folder of its name doubles that name.
    candidates = folder / VCR_IMAGES / VCR_IMAGES, folder / VCR_IMAGES
    return next(filter(Path.is_dir, candidates), folder)


def _tables_in(folder: Path) -> dict[str, Path]:
    files = {path.name.lower(): path for path in folder.iterdir()}
    # Beside JSON Lines, as VCR has them, a CSV file may be anything.
    is_json = any(f"train{suffix}" in files for suffix in _JSON_SUFFIXES)
    suffixes = _JSON_SUFFIXES if is_json else _SUFFIXES
    tables = {}
    for split, stems in _STEMS.items():
        names = [stem + suffix for suffix in suffixes for stem in stems]
        if present := [name for name in names if name in files]:
            tables[split] = files[present[0]]
    if "train" not in tables:
        raise UserError(
            f"{folder} holds no train.jsonl, .csv, .tsv or .parquet. Name the folder that does in "
            "data.source, or a table itself."
        )
    warn_of_unread_splits(tables)
    return tables


# Reading a record


def read_item(record: Mapping[str, Any], place: str, default_id: str) -> Item:
    """Check a record with VCR's fields, and return it as an item. It opens no file."""
    id = default_id
    if (given := json_value(record.get("annot_id"))) is not None:
        id = str(given)
        if is_damaged(id):
            raise item_error(place, "annot_id is not valid Unicode", "Save the file as UTF-8.")
        place = f"{place}, item {id[:80]!r}"
    if not (image := _read_path(record, "img_fn", place)):
        raise item_error(place, "img_fn is missing")
    metadata = _read_path(record, "metadata_fn", place)
    boxes = json_value(record.get("boxes"))
    question = read_question(record, id, object_names(record, boxes, place), place)
    return Item(question, image, metadata, boxes, place)


def object_names(record: Mapping[str, Any], boxes: Any, place: str) -> list[str]:
    """Return what a record's objects are called. Without classes, each box is an "object"."""
    classes = json_value(record.get("objects"))
    if classes is None:
        classes = ["object"] * len(boxes) if isinstance(boxes, list) else []
    return name_objects(classes, place)


def _read_path(record: Mapping[str, Any], key: str, place: str) -> str | None:
    value = json_value(record.get(key))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is not None and not isinstance(value, str):
        raise item_error(place, f"{key} is {excerpt(value)}, not the path of a file")
    return value.strip().replace("\\", "/") if value else None


# Images and their regions


def open_image(path: Path, place: str) -> tuple[Image.Image, bytes]:
    """Return an image, and its file's content."""
    try:
        content = read_image_file(path)
        return decode(content, BACKGROUND), content
    except (Rejected, ValueError) as reason:
        fix = "Correct its path, or name the images' folder in data.image_folder."
        raise item_error(place, f"{path} cannot be used: {reason}", fix) from None


def open_regions(
    item: Item, folder: Path, read: Callable[[Path], str] = read_text
) -> tuple[Image.Image, np.ndarray]:
    """Return an item's image, and its regions' boxes. `read` decodes the file of boxes."""
    image, _ = open_image(folder / item.image, item.place)
    boxes, size = item.boxes, image.size
    if boxes in (None, []) and item.metadata:
        metadata = _read_metadata(folder / item.metadata, item.place, read)
        boxes, size = metadata["boxes"], _annotated_size(metadata, image.size, item)
        if boxes == [] and item.question.names:
            raise item_error(item.place, f"{item.metadata} has no boxes for the item's objects")
    return image, regions_of(boxes, size, len(item.question.names), item.place)


def _read_metadata(path: Path, place: str, read: Callable[[Path], str]) -> Mapping[str, Any]:
    if not os.path.isfile(path):  # noqa: PTH113  (pathlib's raises on a name that is too long)
        raise item_error(place, f"its metadata, {path}, is missing", "Unpack the images again.")
    try:
        content = json.loads(read(path), strict=False)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or "boxes" not in content:
        raise item_error(place, f'{path} is not a JSON object with "boxes"', "Unpack it again.")
    return content


def _annotated_size(
    metadata: Mapping[str, Any], size: tuple[int, int], item: Item
) -> tuple[int, int]:
    """Return the size that the boxes refer to. The image may have been shrunk to `size` since."""
    width, height = metadata.get("width", ""), metadata.get("height", "")
    if not all(type(side) in (int, float) and 1 <= side < 1e9 for side in (width, height)):
        return size
    scale = max(size) / max(width, height)
    if max(abs(width * scale - size[0]), abs(height * scale - size[1])) > 2 + 0.01 * max(size):
        raise item_error(
            item.place,
            f"{item.metadata} is for a {width} by {height} image, but {item.image} is {size[0]} "
            f"by {size[1]} when upright",
            "Give the boxes for the image as a viewer shows it.",
        )
    return width, height


def regions_of(boxes: Any, size: tuple[int, int], objects: int, place: str) -> np.ndarray:
    """Read a box for each object, or none at all, and then each stands for the entire image."""
    regions = read_boxes([] if boxes is None else boxes, size, place)
    if len(regions) not in (1, 1 + objects):
        raise item_error(place, f"there are {len(regions) - 1} boxes for {objects} objects")
    return regions


def read_boxes(boxes: Any, size: tuple[int, int], place: str) -> np.ndarray:
    """Check boxes in pixels, and return the regions (1 + boxes, 5), the entire image first.

    Each has its left, top, right and bottom as shares of `size`, and its confidence.
    """
    if not isinstance(boxes, list):
        raise item_error(place, f"boxes is {excerpt(boxes)}, not a list")
    rows = [_read_box(box, number, size, place) for number, box in enumerate(boxes)]
    regions = np.array([[0, 0, *size, 1], *rows], dtype=np.float64)
    sides = regions[1:, :4]
    if min(size) > 8 and sides.any() and sides.max() <= 1:
        raise item_error(place, "every box lies within the first pixel", "Give pixels, not shares.")
    regions[:, :4] = (regions[:, :4] / [*size, *size]).clip(0, 1)
    return regions.astype(np.float32)


def _read_box(box: Any, number: int, size: tuple[int, int], place: str) -> list[float]:
    """Return a box's four sides and its confidence, which is 1 if it has none."""
    is_list = isinstance(box, list) and len(box) in (4, 5)
    if not (is_list and all(type(n) in (int, float) and abs(n) < 1e9 for n in box)):
        raise item_error(place, f"box {number} is {excerpt(box)}, not four or five numbers")
    left, top, right, bottom = box[:4]
    if right < left or bottom < top:
        fix = "Give left, top, right and bottom, not a width and a height."
        raise item_error(place, f"box {number}, {excerpt(box)}, ends before it starts", fix)
    if left > size[0] or top > size[1] or min(right, bottom) < 0:
        raise item_error(place, f"box {number} lies outside the {size[0]} by {size[1]} image")
    return box if len(box) == 5 else [*box, 1]


def crops(image: Image.Image, regions: np.ndarray) -> Iterator[Image.Image]:
    """Yield each region's crop, which has at least one pixel."""

    def span(start: float, end: float, length: int) -> tuple[int, int]:
        first = min(math.floor(round(start * length, 2)), length - 1)
        return first, max(math.ceil(round(end * length, 2)), first + 1)

    for x1, y1, x2, y2, _ in regions.tolist():
        (left, right), (top, bottom) = span(x1, x2, image.width), span(y1, y2, image.height)
        yield image.crop((left, top, right, bottom))
