"""What every benchmark's files are read into, and the checks that their readers share."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vlrepro.data.rows import MOST_CAPTION_CHARACTERS
from vlrepro.errors import UserError
from vlrepro.families.captioner.parser import tidy
from vlrepro.io.textfiles import is_damaged, read_text

Box = tuple[int, int, int, int]  # left, top, right, bottom
_FIX = "Correct the item, or download the file again."


@dataclass(frozen=True)
class Picture:
    name: str  # as the benchmark writes it
    box: Box | None = None
    folder: str = ""  # where the benchmark says that names start
    draw: Callable[[], bytes] | None = field(default=None, compare=False)  # if it is generated


@dataclass(frozen=True)
class Item:
    """Caption i is the true one for picture i. Most items have only one picture."""

    place: str
    part: str  # one of the benchmark's files
    pictures: tuple[Picture, ...]
    captions: tuple[str, ...]
    group: str | None = None


@dataclass(frozen=True)
class Contents:
    items: list[Item]
    files: dict[str, Path]  # by part
    left_out: Sequence[str] = ()  # the parts that are there but were not asked for


def read_document(path: Path, kind: type, example: str) -> Any:
    try:
        document = json.loads(read_text(path), strict=False)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: {error.msg}. "
            "Correct the JSON there, or download the file again."
        ) from None
    except RecursionError:
        document = None
    if not isinstance(document, kind):
        raise UserError(f"{path} is not this benchmark's format, which is {example}.")
    return document


def malformed(place: str, problem: str) -> UserError:
    return UserError(f"{place}: {problem}. {_FIX}")


def value_of(record: Any, key: str, kind: Any, place: str) -> Any:
    if not isinstance(record, Mapping):
        raise malformed(place, f"this is not an object with {key!r}")
    if record.get(key) is None:
        raise malformed(place, f"{key!r} is missing")
    value = record[key]
    if not isinstance(value, kind) or isinstance(value, bool):
        raise malformed(place, f"{key!r} is {json.dumps(value)[:60]}, which is the wrong type")
    return value


def caption(value: Any, what: str, place: str) -> str:
    """`what` names it within the item."""
    if not isinstance(value, str):
        raise UserError(f"{place}: {what} is {str(value)[:60]}, not text. Put it in quotes.")
    if len(value) > MOST_CAPTION_CHARACTERS:
        raise UserError(f"{place}: {what} has {len(value):,} characters. Shorten it.")
    if not tidy(value):
        raise UserError(f"{place}: {what} is empty. Write a caption, or remove it.")
    if is_damaged(value):
        raise UserError(f"{place}: {what} is not valid Unicode. Save it as UTF-8.")
    return tidy(value)


def captions_of(record: Any, place: str, *keys: str) -> tuple[str, ...]:
    return tuple(caption(value_of(record, key, str, place), repr(key), place) for key in keys)


def picture_of(record: Any, key: str, place: str, box: Box | None = None) -> Picture:
    if not (name := value_of(record, key, str, place).strip()):
        raise malformed(place, f"{key!r} is empty")
    return Picture(name, box)


def box_of(numbers: Any, place: str) -> Box:
    """From x, y, width and height: the corner is rounded down, and the sides up."""
    if len(numbers) != 4 or not all(type(n) in (int, float) and abs(n) < 1e9 for n in numbers):
        raise malformed(place, f"the box {str(numbers)[:60]} is not four numbers")
    left, top = map(math.floor, numbers[:2])
    width, height = map(math.ceil, numbers[2:])
    if min(width, height) < 1:
        raise malformed(place, f"the crop is empty, as its box is {numbers[2]} by {numbers[3]}")
    return left, top, left + width, top + height
