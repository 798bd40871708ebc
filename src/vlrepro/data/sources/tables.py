"""Tables of captioned images: how a record becomes a row, and the readers of JSON and Parquet."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from vlrepro.data.records import (
    ColumnarFile,
    NoTable,
    PlacedRecords,
    Record,
    are_objects,
    is_grid,
    is_json_lines,
    json_head,
    json_line_records,
    json_rows,
    parse_json_document,
    split_named,
)
from vlrepro.data.rows import LABELLED_BY, ImageRef, Rejected, Row, Source, Url
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import (
    ColumnChoice,
    Columns,
    caption_key,
    captions_in,
    class_names,
    in_folder,
    stored_bytes,
    with_class_names,
    written_name,
)
from vlrepro.data.sources.paths import Finder, is_url, looks_like_image, name_under, split_of_file
from vlrepro.io.textfiles import stream_lines

SAMPLE_ROWS = 100  # from which the columns are chosen
_LONGEST_LINE = 2**24
_LONGEST_JSON_LINE = 2**31
_BATCH_ROWS = 64  # few, since each may hold an image


def as_url(text: str) -> Url | Rejected:
    if text.lower().startswith(("http://", "https://")):
        return Url(text)
    return Rejected("not an http or https URL")


class Table:
    """Turns records into rows. A file and a hub data set differ only in `locate`."""

    data: DataSettings
    split: str | None  # of the rows that name none

    def locate(self, name: str, split: str | None) -> tuple[str, ImageRef]:
        """Return the name in the source, and the image, for a path or URL that a cell holds."""
        raise NotImplementedError

    def choose_columns(
        self,
        origin: str,
        names: Sequence[str],
        sample: Sequence[Record],
        classes: Collection[str] = (),
    ) -> Columns:
        """Choose the columns from the first records. The arguments are `ColumnChoice`'s."""

        def found(name: str) -> str | None:
            name, image = self.locate(name, self.split)
            return None if isinstance(image, Rejected) else name

        return ColumnChoice(origin, names, sample, self.data, found, classes).choose()

    def row(self, place: str, record: Record, columns: Columns) -> Row:
        row = self._captioned_image(place, record, columns)
        model = written_name(record.get(LABELLED_BY))
        return replace(row, labelled_by=model) if model else row

    def _captioned_image(self, place: str, record: Record, columns: Columns) -> Row:
        cells = [record.get(column) for column in columns.captions]
        captions = tuple(captions_in(cells, place, self.data.encoding))
        named = split_named(str(record.get(columns.split or "split")))  # the first rows may lack it
        split, value = named or self.split, record.get(columns.image)
        name, image = written_name(value), stored_bytes(value)
        if columns.split and not named and written_name(record.get(columns.split)):
            return Row(place, name, Rejected("unknown split name"), captions)
        if image is not None:
            if not name and columns.name:
                name = written_name(record.get(columns.name))
            return Row(place, name or place, image, captions, split)
        if isinstance(value, list) and len(value) > 1:
            return Row(place, "", Rejected("several images in one row"), captions, split)
        if not name:
            return Row(place, "", Rejected("no image"), captions, split)
        if columns.folder:
            name = in_folder(record.get(columns.folder), name)
        return Row(place, *self.locate(name, split), captions, split)


@dataclass
class TableFile(Table):
    """A table on this machine, whose paths start from its folder or from `data.image_folder`."""

    path: Path
    root: Path  # of the source: places and names are relative to it
    data: DataSettings

    def __post_init__(self) -> None:
        self.label = name_under(self.root, self.path)
        self.split = split_of_file(Path(self.label))

    @cached_property
    def _finder(self) -> Finder:
        if self.data.image_folder:
            folder = Path(self.data.image_folder).expanduser().resolve()
            return Finder(folder, folder)
        return Finder(self.path.parent, self.root)

    def locate(self, name: str, split: str | None) -> tuple[str, ImageRef]:
        if is_url(name) and not name.lower().startswith("file://"):
            return name, as_url(name)
        image = self._finder.find(name, split)
        if isinstance(image, Path):
            return name_under(self._finder.root, image), image
        return name, image

    def lines(self, longest: int = _LONGEST_LINE) -> Iterator[tuple[int, str]]:
        """Yield the file's lines, numbered from 1."""
        return enumerate(stream_lines(self.path, self.data.encoding, longest), start=1)


def read_parquet(table: TableFile) -> Source:
    """Read a Parquet or Arrow file with paths, URLs or the images' bytes."""
    file = ColumnarFile(table.path)
    classes = class_names(file.features)

    def records(names: Sequence[str]) -> Iterator[Record]:
        return (with_class_names(record, classes) for record in file.records(names, _BATCH_ROWS))

    # A time can be beyond what Python holds, and is never wanted.
    readable = [name for name in file.names if name not in file.times]
    sample = list(islice(records(readable), SAMPLE_ROWS))
    if not sample:
        return Source([f"{file.kind} without rows."], lambda: iter([]))
    columns = table.choose_columns(str(table.path), readable + file.times, sample, classes)

    def rows() -> Iterator[Row]:
        for number, record in enumerate(records(columns.used), start=1):
            yield table.row(f"{table.label}, row {number}", record, columns)

    return Source([f"{file.kind}: {columns}."], rows)


def read_json(table: TableFile) -> Source:
    """Read JSON Lines or JSON, which the content tells apart, not the extension."""
    # Numbers stay as they were written, so that the caption 1.10 keeps its zero.
    decoder = json.JSONDecoder(
        strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None
    )
    lines = partial(table.lines, _LONGEST_JSON_LINE)
    if not (head := json_head(lines())):
        raise NoTable(f"{table.path} is empty. Export it again.")
    if is_json_lines(head):
        layout, records = "JSON Lines", lambda: json_line_records(table.path, lines(), decoder)
    else:
        layout, records = _json_layout(parse_json_document(table.path, lines(), decoder), table)
    sample = [record for _, record in islice(records(), SAMPLE_ROWS)]
    names = list(dict.fromkeys(name for record in sample for name in record))
    columns = table.choose_columns(str(table.path), names, sample)

    def rows() -> Iterator[Row]:
        for place, record in records():
            yield table.row(f"{table.label}, {place}", record, columns)

    return Source([f"{layout}: {columns}."], rows)


def _json_layout(document: Any, table: TableFile) -> tuple[str, Callable[[], PlacedRecords]]:
    """Return the name of a document's layout, and a function that yields its records."""
    if isinstance(document, Mapping):
        if are_objects(document.get("images")) and are_objects(document.get("annotations")):
            key = str(table.data.caption_column or "caption")
            if not any(key in annotation for annotation in document["annotations"]):
                raise NoTable(
                    f"{table.path}: no annotation has a {key!r}. Name COCO's captions file, "
                    "or set data.caption_column to the annotations' key."
                )
            return "COCO captions", partial(_coco_records, document, key)
        if not is_grid(document):
            if _is_keyed_by_index(document):
                return "JSON", partial(_numbered, list(document.values()))
            if _has_images_as_keys(document):
                return "JSON, keyed by image", partial(_keyed_records, document)
            if _is_one_row(document):
                return "JSON Lines", partial(_numbered, [document])
            if _has_stems_as_keys(document, table):
                return "JSON, keyed by image", partial(_keyed_records, document)
    layout, rows = json_rows(table.path, document)
    if not rows:
        raise NoTable(
            f"{table.path} is not a list of rows. Write one object for each image, "
            'such as [{"image": "cat.png", "caption": "a cat"}].'
        )
    return layout, partial(_numbered, rows)


def _is_keyed_by_index(document: Record) -> bool:
    """Return whether every value is a row that names its own image."""
    rows = list(document.values())
    return are_objects(rows) and all(any(map(looks_like_image, row.values())) for row in rows)


def _has_images_as_keys(document: Record) -> bool:
    values = list(document.values())
    has_captions = are_objects(values) and any(map(caption_key, values))
    return has_captions or any(map(looks_like_image, document))


def _is_one_row(document: Record) -> bool:
    has_image = any(looks_like_image(value) or is_url(str(value)) for value in document.values())
    return has_image and "images" not in document


def _has_stems_as_keys(document: Record, table: TableFile) -> bool:
    """Return whether most of the first keys lead to a file, although they have no extension."""
    found = [isinstance(table.locate(key, None)[1], Path) for key in islice(document, 16)]
    return sum(found) > len(found) / 2 and not any(map(are_objects, document.values()))


def _numbered(rows: Sequence[Record]) -> PlacedRecords:
    for number, row in enumerate(rows, start=1):
        yield f"row {number}", row


def _keyed_records(document: Record) -> PlacedRecords:
    """Yield the records of a mapping from each image to its caption, or to an object with it."""
    for number, (name, value) in enumerate(document.items(), start=1):
        record = value if isinstance(value, Mapping) else {"caption": value}
        yield f"row {number}", {**record, "image": name}


def _coco_records(document: Record, key: str) -> PlacedRecords:
    """Yield each image with its annotations' `key`, and then the annotations without an image."""
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        captions[_coco_id(annotation.get("image_id"))].append(annotation.get(key))
    listed = set()
    for image in document["images"]:
        image_id = _coco_id(image.get("id"))
        listed.add(image_id)
        # Of COCO's two URLs, only its own is still served.
        record = {name: value for name, value in image.items() if name != "flickr_url"}
        yield f"image {image_id}", {**record, key: captions[image_id]}
    for image_id, texts in captions.items():
        if image_id not in listed:
            yield f"annotations of image {image_id}", {key: texts}


def _coco_id(value: Any) -> str:
    """Return an id as text, in which 12, 12.0 and "12" are equal."""
    return re.sub(r"\.0+\Z", "", str(value).strip())
