"""JSON Lines, and JSON: COCO captions, a list of rows, or a mapping from image to caption."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from vlrepro.data.rows import Row, Source
from vlrepro.data.sources.columns import NoCaptionTable
from vlrepro.data.sources.names import is_url, looks_like_image
from vlrepro.data.sources.table import SAMPLE_ROWS, TableFile
from vlrepro.data.sources.values import Record, caption_key
from vlrepro.errors import UserError
from vlrepro.io.textfiles import parse_json_line

# Numbers stay as they were written, so that the caption 1.10 keeps its zero.
_DECODER = json.JSONDecoder(
    strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None
)
_LONGEST_DOCUMENT = 2**31
_Placed = Iterator[tuple[str, Record]]


def _lines(table: TableFile) -> Iterator[tuple[int, str]]:
    """Comments and Markdown's fences are blanked, so that line numbers stay true."""
    for number, line in table.lines(_LONGEST_DOCUMENT):
        yield number, "" if line.isspace() or re.match(r"\s*(//|#|```)", line) else line


def _json_lines(table: TableFile) -> _Placed:
    for number, line in _lines(table):
        if line:
            place = f"line {number}"
            yield place, parse_json_line(line.rstrip(", \t"), f"{table.path}, {place}", _DECODER)


def _document(table: TableFile) -> Any:
    text = "\n".join(line for _, line in _lines(table))
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        before = text[: error.pos].rstrip()
        stray = before.endswith(",") and text[error.pos : error.pos + 1] in ("]", "}")
        problem = "a comma after the last item" if stray else error.msg
        raise UserError(
            f"{table.path}, line {error.lineno}, column {error.colno}: {problem}. "
            "Correct the JSON there, or export the file again."
        ) from None
    except RecursionError:
        raise UserError(f"{table.path} is nested too deeply to be a table.") from None


def _objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, Mapping) for v in value)


def _is_grid(document: Mapping[str, Any]) -> bool:
    """What pandas calls "split"."""
    rows = document.get("data")
    return isinstance(rows, list) and all(
        isinstance(row, list) for row in [document.get("columns"), *rows]
    )


def _id(value: Any) -> str:
    """12, 12.0 and "12" are one id."""
    return re.sub(r"\.0+\Z", "", str(value).strip())


def _coco(document: Mapping[str, Any], caption_key: str) -> _Placed:
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        captions[_id(annotation.get("image_id"))].append(annotation.get(caption_key))
    for image in document["images"]:
        # Of COCO's two URLs, only its own is still served.
        record = {key: value for key, value in image.items() if key != "flickr_url"}
        yield (
            f"image {_id(image.get('id'))}",
            {**record, caption_key: captions[_id(image.get("id"))]},
        )
    listed = {_id(image.get("id")) for image in document["images"]}
    for image_id, texts in captions.items():
        if image_id not in listed:
            yield f"annotations of image {image_id}", {caption_key: texts}


def _shape(document: Any, table: TableFile) -> tuple[str, Callable[[], _Placed]]:
    if isinstance(document, Mapping):
        lists = [value for value in document.values() if _objects(value)]
        if _objects(document.get("images")) and _objects(document.get("annotations")):
            key = str(table.data.caption_column or "caption")
            if not any(key in annotation for annotation in document["annotations"]):
                raise NoCaptionTable(
                    f"{table.path}: no annotation has a {key!r}. Name COCO's captions file, "
                    "or set data.caption_column to the annotations' key."
                )
            return "COCO captions", lambda: _coco(document, key)
        if _is_grid(document):
            names = list(map(str, document["columns"]))
            return _shape([dict(zip(names, row, strict=False)) for row in document["data"]], table)
        if _objects(list(document.values())):
            if all(any(map(looks_like_image, row.values())) for row in document.values()):
                return _shape(list(document.values()), table)
            if any(map(caption_key, document.values())):
                return "JSON, keyed by image", lambda: _keyed(document)
        if any(map(looks_like_image, document)):
            return "JSON, keyed by image", lambda: _keyed(document)
        if any(looks_like_image(value) or is_url(str(value)) for value in document.values()) and (
            "images" not in document
        ):
            return "JSON Lines", lambda: iter([("row 1", document)])
        found = [isinstance(table.locate(key, None)[1], Path) for key in islice(document, 16)]
        if not lists and sum(found) > len(found) / 2:
            return "JSON, keyed by image", lambda: _keyed(document)
        if len(lists) == 1:
            document = lists[0]
        elif len(document) > 1 and all(isinstance(v, list | Mapping) for v in document.values()):
            return "JSON, by column", lambda: _by_column(document, table)
        else:
            document = [document]
    if not _objects(document):
        raise NoCaptionTable(
            f"{table.path} is not a list of rows. Write one object for each image, "
            'such as [{"image": "cat.png", "caption": "a cat"}].'
        )
    return "JSON", lambda: ((f"row {number}", row) for number, row in enumerate(document, 1))


def _keyed(document: Mapping[str, Any]) -> _Placed:
    for number, (name, value) in enumerate(document.items(), start=1):
        record = value if isinstance(value, Mapping) else {"caption": value}
        yield f"row {number}", {**record, "image": name}


def _by_column(document: Mapping[str, Any], table: TableFile) -> _Placed:
    """As pandas writes by default."""
    if len(set(map(len, document.values()))) > 1:
        raise NoCaptionTable(
            f"{table.path}: the lists under {', '.join(list(document)[:20])} differ in length, so "
            "they are not a table's columns. Write one object for each image."
        )
    columns = {
        name: values if isinstance(values, Mapping) else dict(enumerate(values))
        for name, values in document.items()
    }
    for number, key in enumerate(next(iter(columns.values())), start=1):
        yield f"row {number}", {name: values.get(key) for name, values in columns.items()}


def read_json(table: TableFile) -> Source:
    """The content, not the extension, tells JSON Lines from JSON."""
    head = list(islice((line.strip() for _, line in _lines(table) if line), 2))
    if not head:
        raise NoCaptionTable(f"{table.path} is empty. Export it again.")
    if len(head) == 2 and re.fullmatch(r"\{.*\},?", head[0]) and head[1].startswith("{"):
        kind, records = "JSON Lines", lambda: _json_lines(table)
    else:
        kind, records = _shape(_document(table), table)
    sample = [record for _, record in islice(records(), SAMPLE_ROWS)]
    names = list(dict.fromkeys(name for record in sample for name in record))
    columns = table.choose_columns(str(table.path), names, sample)

    def rows() -> Iterator[Row]:
        for place, record in records():
            yield table.row(f"{table.label}, {place}", record, columns)

    return Source([f"{kind}: {columns}."], rows)
