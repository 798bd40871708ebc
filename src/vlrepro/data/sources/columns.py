"""Which columns of a table hold the image, the captions and the split, and what a cell holds."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vlrepro.data.records import NoTable, Record, split_named
from vlrepro.data.rows import LABELLED_BY
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.paths import is_url, looks_like_image
from vlrepro.errors import UserError
from vlrepro.io.redaction import redact_urls
from vlrepro.io.textfiles import decode_text

ClassNames = Mapping[str, list[str]]  # by column
# Beside a response, a prompt is what a captioner was asked.
_CAPTION_KEYS = (
    "caption",
    "captions",
    "raw",
    "text",
    "response",
    "prompt",
    "description",
    "tags",
    "conversations",
    "messages",
)

# Headers, compared by letters and digits alone. An earlier line wins over a later one.
_IMAGE_HEADERS = [
    "(image|img|photo|picture|pic|jpg|jpeg|png|webp)s?(file|filename|name|path|url|link|bytes)?",
    "filename|filepath",
    "file|path|url|uri|link|src|bytes",
    "(image|img|photo|picture)?id|name|key",
]
_CAPTION_HEADERS = [
    r"(image)?captions?(text)?\d*",
    r"((image|photo)?description|text|txt|prompt|sentence|alt|alttext|desc|comment|annotation)s?\d*",
    ".*caption.*",
    "title|label",
    "tags|conversations?|messages|response|output|answer",
]
_ANY_TEXT, _TITLE = 4, 2  # ranks among those
_CLASS_HEADERS = ["(class|label|category|target)(name|id)?"]
_FOLDER_HEADERS = ["(image|img|sub)?(folder|dir|directory)(name|path)?|filepath"]
_SPLIT_HEADERS = ["split|subset|set|partition"]


# What a cell holds


def _unwrapped(value: object) -> object:
    """Return the item of a list of one, and any other value as it is."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def stored_bytes(value: object) -> bytes | None:
    """Return the image in a cell. `datasets` stores one as a mapping of `bytes` and `path`."""
    value = _unwrapped(value)
    content = value.get("bytes") if isinstance(value, Mapping) else value
    return content if isinstance(content, bytes) else None


def written_name(value: object) -> str:
    """Return the path, URL or id in a cell, which is empty if there is none."""
    value = _unwrapped(value)
    name = value.get("path") or value.get("url") if isinstance(value, Mapping) else value
    return str(name).strip(" \t\n\0\xa0") if isinstance(name, str | int) else ""


def in_folder(folder: object, name: str) -> str:
    """Return an image's name behind the folder that another cell gives."""
    return f"{written_name(folder)}/{name}" if written_name(folder) and not is_url(name) else name


def caption_key(record: Record) -> str | None:
    """Return the key of an object's caption, preferring one that is filled."""
    keys = [key for key in _CAPTION_KEYS if key in record]
    return min(keys, key=lambda key: record[key] in (None, "", []), default=None)


def _speaker(turn: object) -> object:
    return turn.get("from") or turn.get("role") if isinstance(turn, Mapping) else None


def captions_in(value: object, place: str, encoding: str | None) -> Iterator[str]:
    """Yield a cell's captions as text, whatever its type. A conversation's is its first answer."""
    if isinstance(value, list | tuple):
        answers = [turn for turn in value if _speaker(turn) in ("gpt", "assistant", "model")]
        for item in [answers[0].get("value") or answers[0].get("content")] if answers else value:
            yield from captions_in(item, place, encoding)
    elif isinstance(value, Mapping):
        yield from captions_in(value.get(caption_key(value)), place, encoding)
    elif isinstance(value, bytes):
        yield decode_text(value, place, encoding)
    elif isinstance(value, bool):
        yield str(value).lower()
    elif value is not None and not (isinstance(value, float) and math.isnan(value)):
        yield str(value)


def class_names(features: Record) -> ClassNames:
    """Return the names of each column of labels, from the JSON of a `datasets.Features`."""
    classes = {}
    for column, feature in features.items():
        inner = _unwrapped(
            feature.get("feature", feature) if isinstance(feature, dict) else feature
        )
        if isinstance(inner, dict) and "names" in inner:
            classes[column] = inner["names"]
    return classes


def with_class_names(record: Record, classes: ClassNames) -> Record:
    """Return the record with each class number replaced by its name."""

    def named(label: Any, names: list[str]) -> Any:
        if isinstance(label, list):
            return [named(each, names) for each in label]
        if not isinstance(label, int) or label >= len(names):
            return label
        return names[label] if label >= 0 else None  # -1 is unlabelled

    return {
        key: named(value, classes[key]) if key in classes else value
        for key, value in record.items()
    }


# What a header says


def _plain(header: object) -> str:
    """Return a header's letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", str(header).casefold())


def _rank(header: str, patterns: Sequence[str]) -> int:
    """Return how well a header fits: the highest for the first pattern, and 0 for none."""
    fits = [bool(re.fullmatch(pattern, _plain(header))) for pattern in patterns]
    return len(fits) - fits.index(True) if any(fits) else 0


def _best(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Return the names of the highest rank, if any fits."""
    ranks = {name: _rank(name, patterns) for name in names}
    return [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]


def is_header(cells: Sequence[str], data: DataSettings) -> bool:
    """Return whether a row names a column of images, and one of captions or labels."""

    def has_column(chosen: str | int | None, patterns: Sequence[str]) -> bool:
        given = _plain(chosen) if isinstance(chosen, str) else None
        return any(_rank(cell, patterns) or _plain(cell) == given for cell in cells)

    if not has_column(data.image_column, _IMAGE_HEADERS) or any(map(looks_like_image, cells)):
        return False
    if has_column(data.caption_column, _CAPTION_HEADERS):
        return True
    return not data.needs_written_captions and has_column(None, [*_CLASS_HEADERS, *_SPLIT_HEADERS])


# Choosing the columns


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(
        name if name.isdigit() else repr(redact_urls(name)[:40]) for name in names[:20]
    )
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    noun = "columns" if len(names) > 1 else "column"
    return f"{noun} {shown}{more}"


@dataclass(frozen=True)
class Columns:
    """The role of each column of a table. As text, it is the account that the user is given."""

    image: str
    captions: tuple[str, ...]
    name: str | None  # of an image that is stored in the table
    split: str | None
    folder: str | None  # of each image's file
    not_here: str | None  # names files that were not found, so that URLs serve instead
    labelled_by: str | None
    unused: tuple[str, ...]
    constant: tuple[str, ...]  # those that could be captions, but are the same in the first rows

    @property
    def used(self) -> list[str]:
        names = [self.image, *self.captions, self.name, self.split, self.folder, self.labelled_by]
        return list(dict.fromkeys(filter(None, names)))

    def __str__(self) -> str:
        text = f"images from {_listed([self.image])}"
        text += f", captions from {_listed(self.captions)}" if self.captions else ", no captions"
        if self.split:
            text += f", splits from {_listed([self.split])}"
        if self.not_here:
            text += (
                f". The files in {_listed([self.not_here])} were not found; "
                "if you have them, set data.image_folder"
            )
        if self.unused:
            text += f". Not used: {_listed(self.unused)}; data.caption_column can name one"
        if self.constant:
            text += f". The first rows all have one text in {_listed(self.constant)}"
        return text


@dataclass(frozen=True)
class ColumnChoice:
    """Chooses a table's columns by the params, the headers and the first rows."""

    origin: str  # the file, for messages
    names: Sequence[str]  # a table without a header has "1", "2" and so on
    sample: Sequence[Record]
    data: DataSettings
    locate: Callable[[str], object]  # the local file of that name, or None
    classes: Collection[str]  # columns of class names, which may be empty in a test split

    def choose(self) -> Columns:
        caption = self._given("caption_column")
        image = self._given("image_column") or self._image(caption)
        others = [name for name in self.names if name != image]
        split = self._split(others)
        others = [name for name in others if name != split]
        name = None
        if any(map(stored_bytes, self._values(image))):
            labels = [name for name in others if any(map(written_name, self._values(name)))]
            name = next(iter(_best(labels, _IMAGE_HEADERS)), None)
        captions = (caption,) if caption else self._captions(others)
        folder, not_here = self._folder(image, others), self._not_here(image, others)
        by = LABELLED_BY if LABELLED_BY in others else None
        unused = tuple(n for n in others if n not in (*captions, name, folder, not_here, by))
        constant = tuple(
            n for n in others if _rank(n, _CAPTION_HEADERS) > _TITLE and self._is_constant(n)
        )
        return Columns(image, captions, name, split, folder, not_here, by, unused, constant)

    def _split(self, others: Sequence[str]) -> str | None:
        for name in others:
            values = map(str, self._values(name))
            if _rank(name, _SPLIT_HEADERS) and any(map(split_named, values)):
                return name
        # The first rows may all leave it empty.
        return "split" if "split" in others and not self._values("split") else None

    def _is_constant(self, name: str) -> bool:
        values = self._values(name)
        return len(values) > 1 and all(value == values[0] for value in values)

    def _folder(self, image: str, others: Sequence[str]) -> str | None:
        """Return the column of folders, if one leads to the images."""
        for name in _best(others, _FOLDER_HEADERS):
            paths = (in_folder(row.get(name), written_name(row.get(image))) for row in self.sample)
            if any(not is_url(path) and self.locate(path) for path in paths):
                return name
        return None

    def _not_here(self, image: str, others: Sequence[str]) -> str | None:
        """Return the column of file names that lost to one of URLs, for want of the files."""
        if self.data.image_column or self.data.image_folder:
            return None
        if any(is_url(written_name(value)) for value in self._values(image)):
            for name in _best(others, _IMAGE_HEADERS[:2]):
                if any(looks_like_image(v) and not is_url(v) for v in self._values(name)):
                    return name
        return None

    def _values(self, name: str) -> list[Any]:
        return [record[name] for record in self.sample if record.get(name) not in (None, "")]

    def _given(self, key: str) -> str | None:
        """Return the column that the setting `data.<key>` names, if it is set."""
        chosen = getattr(self.data, key)
        if chosen is None or chosen in self.names:
            return chosen
        if isinstance(chosen, int) and chosen <= len(self.names):
            return self.names[chosen - 1]
        for name in self.names:
            if _plain(name) == _plain(chosen):
                return name
        raise NoTable(
            f"{self.origin}: data.{key} is {chosen!r}, but there is no such column among "
            f"{_listed(self.names)}. Give one of these, or its number counted from 1."
        )

    def _image(self, caption: str | None) -> str:
        """Return the column whose images are nearest at hand, and then has the best header."""
        scores = {}
        for name in self.names:
            rank, values = _rank(name, _IMAGE_HEADERS), self._values(name)
            if name == caption or _rank(name, _CAPTION_HEADERS) >= _TITLE:
                continue
            alike = sum(bool(stored_bytes(v)) or looks_like_image(written_name(v)) for v in values)
            if rank or alike > len(values) / 2:
                reaches = sorted(map(self._reach, values)) or [0]
                # A file may share its name with an id by chance, so there most rows must agree.
                reach = reaches[-1 if rank > 1 or alike else (len(reaches) - 1) // 2]
                if reach or rank > 1 or alike:
                    scores[name] = reach, rank
        best = [name for name, score in scores.items() if score == max(scores.values())]
        pictures = {tuple(map(self._picture, self._values(name))) for name in best}
        if len(pictures) != 1:
            raise self._unclear("image", best)
        return best[0]

    def _reach(self, value: object) -> int:
        """Return 3 for an image in the table, 2 on disk, 1 on the web, and 0 nowhere."""
        if stored_bytes(value):
            return 3
        name = written_name(value)
        return 1 if is_url(name) else 2 if self.locate(name) else 0

    def _picture(self, value: object) -> object:
        """Return something that is equal for two cells that lead to the same image."""
        name = written_name(value)
        return stored_bytes(value) or (not is_url(name) and self.locate(name)) or name

    def _has_words(self, name: str) -> bool:
        return any(re.search(r"[^\d\s.+-]", str(value)) for value in self._values(name))

    def _captions(self, others: Sequence[str]) -> tuple[str, ...]:
        if self.data.captions != "auto":
            return ()
        if all(name.isdigit() for name in self.names):
            best = list(filter(self._has_words, others)) or list(others)
            if len(best) > 1 or (not best and self.data.needs_captions):
                raise self._unclear("caption", best)
            return tuple(best)
        best, classes = self._by_header(others), [name for name in others if name in self.classes]
        if not best and not self.data.needs_captions:
            return tuple((_best(others, _CLASS_HEADERS) or classes)[:1])
        best = best or classes
        # caption_1, caption_2 and so on are all captions.
        if len({_plain(name).rstrip("0123456789") for name in best}) != 1:
            raise self._unclear("caption", best)
        return tuple(best)

    def _by_header(self, others: Sequence[str]) -> list[str]:
        """Return the columns whose headers speak most for captions."""
        least = 1 if self.data.needs_captions else _TITLE
        usable = {}
        for name in others:
            # A `label` of numbers is a class, but a `caption` is text whatever it looks like.
            rank, is_text = _rank(name, _CAPTION_HEADERS), self._has_words(name)
            if rank >= (least if is_text or name in self.classes else _ANY_TEXT):
                usable[name] = rank
        varied = (name for name in usable if self._values(name) and not self._is_constant(name))
        # A constant `prompt` is what a captioner was asked, and a `caption_model` who it was.
        if any(usable[name] != _TITLE for name in varied):
            for name in filter(self._is_constant, list(usable)):
                if usable[name] < _ANY_TEXT or "prompt" in _plain(name):
                    del usable[name]
        return _best(list(usable), _CAPTION_HEADERS)

    def _unclear(self, what: str, candidates: Sequence[str]) -> UserError:
        fix = f"Set data.{what}_column to the right one's name, or its number counted from 1."
        if candidates:
            return UserError(
                f"{self.origin}: {_listed(candidates)} could each be the {what}. {fix}"
            )
        return NoTable(f"{self.origin}: no {what} among {_listed(self.names)}. {fix}")
