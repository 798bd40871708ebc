"""Tables of an image, its caption and false captions: NegCLIP's, or the user's own."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vlrepro.data.records import read_records
from vlrepro.families.captioner.benchmarks.items import (
    Item,
    caption,
    captions_of,
    malformed,
    picture_of,
)
from vlrepro.io.textfiles import OUTSIDE_SOURCE

# The image, the true caption and the false ones: by our names, and by NegCLIP's.
_COLUMNS = ("image", "caption", "negatives"), ("filepath", "title", "neg_caption")


def _columns(names: Iterable[str]) -> tuple[str, ...] | None:
    lowered = {name.lower() for name in names}
    return next((columns for columns in _COLUMNS if lowered.issuperset(columns)), None)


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
    """Yield a table's items. The columns' names may be in any case of letters."""
    no_header = (
        f"{path} does not start with the columns {', '.join(_COLUMNS[0])}, nor with NegCLIP's "
        f"{', '.join(_COLUMNS[1])}. Add such a header, or write JSON Lines with those keys."
    )
    records = read_records(path, OUTSIDE_SOURCE, lambda names: bool(_columns(names)), no_header)
    for place, written in records:
        record = {key.lower(): value for key, value in written.items()} | dict(written)
        image, true, false = _columns(record) or _COLUMNS[0]
        picture, captions = picture_of(record, image, place), captions_of(record, place, true)
        others = enumerate(_as_list(record.get(false), false, place), start=1)
        captions += tuple(caption(text, f"false caption {n}", place) for n, text in others)
        yield Item(place, part, (picture,), captions)
