"""Tables of an image, its caption and false captions: NegCLIP's, or the user's own."""

import ast
import csv
import io
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.items import (
    Item,
    caption,
    captions_of,
    malformed,
    picture_of,
    read_document,
)
from vlrepro.io.textfiles import read_json_lines, read_text

# The image, the true caption and the false ones: by our names, and by NegCLIP's.
_COLUMNS = ("image", "caption", "negatives"), ("filepath", "title", "neg_caption")
_MOST_TITLE_LINES = 10  # with the header
_Placed = Iterator[tuple[str, Any]]


def _columns(names: Any) -> tuple[str, ...] | None:
    return next((columns for columns in _COLUMNS if set(columns) <= set(names)), None)


def _delimited(path: Path, text: str) -> _Placed:
    for separator in "\t,;":
        rows = csv.reader(io.StringIO(text), delimiter=separator)
        try:
            filled = ([cell.strip() for cell in row] for row in rows if "".join(row).strip())
            starts = ([name.lower() for name in row] for row in islice(filled, _MOST_TITLE_LINES))
            if not (header := next(filter(_columns, starts), None)):
                continue
            for row in filled:
                place = f"{path}, line {rows.line_num}"
                if any(row[len(header) :]):
                    raise malformed(place, "there are more fields than columns")
                yield place, dict(zip(header, row, strict=False))
            return
        except csv.Error as error:
            raise malformed(f"{path}, line {rows.line_num}", str(error)) from None
    raise UserError(
        f"{path} does not start with the columns {', '.join(_COLUMNS[0])}, nor with NegCLIP's "
        f"{', '.join(_COLUMNS[1])}. Add such a header, or write JSON Lines with those keys."
    )


def _records(path: Path) -> _Placed:
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return ((f"{path}, line {number}", row) for number, row in read_json_lines(path))
    if text.lstrip().startswith("["):
        rows = enumerate(read_document(path, list, "a list of rows"), start=1)
        return ((f"{path}, item {number}", row) for number, row in rows)
    return _delimited(path, text)


def _as_list(value: Any, key: str, place: str) -> list[Any]:
    """A table's cell is one caption, or a list as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise malformed(place, f"{key!r} is not a list such as ['one', 'two']") from None
    if not value:
        raise malformed(place, f"{key!r} holds no false caption")
    return value if isinstance(value, list) else [value]


def read_negatives(path: Path, part: str) -> Iterator[Item]:
    for place, record in _records(path):
        image, true, false = (isinstance(record, Mapping) and _columns(record)) or _COLUMNS[0]
        picture, captions = picture_of(record, image, place), captions_of(record, place, true)
        others = enumerate(_as_list(record.get(false), false, place), start=1)
        captions += tuple(caption(text, f"false caption {n}", place) for n, text in others)
        yield Item(place, part, (picture,), captions)
