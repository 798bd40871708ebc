"""Finds and reads labelled clips: a table, a folder for each sign, or MSKA's pickles."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlrepro.data.generated import GENERATED
from vlrepro.data.records import read_records, split_named, warn_of_unread_splits
from vlrepro.data.shards import RaggedArray
from vlrepro.errors import UserError, suggest
from vlrepro.families.sign.clips import checked, find_clip, read_array
from vlrepro.families.sign.folders import clips_under, labels_of, require_clear
from vlrepro.families.sign.prepared import Row
from vlrepro.families.sign.ranges import RANGE_KEYS, WHOLE, FrameRange, frame_range
from vlrepro.families.sign.settings import GENERATED_SIGNER
from vlrepro.families.sign.videos import is_video, stored_keypoints
from vlrepro.io.pickles import read_pickle
from vlrepro.io.redaction import public_path
from vlrepro.io.textfiles import is_damaged, printable, read_json_lines, tidy

_SPLIT_STEMS = {
    "train": "train|training",
    "valid": "valid|validation|val|dev",
    "test": "test|testing",
}
# Such as train.jsonl; then Phoenix-2014T.train or csl_train.pkl.
_TABLE, _PICKLE = r"({})\.jsonl(\.gz)?", r".+\.({0})(\.gz)?|(.*[._-])?({0})\.(pkl|pickle)(\.gz)?"
_OTHER_TABLES = r"({})\.csv", r"({})\.tsv", r"({})\.json", r"({})\.parquet"
_FOLDER = "{}"
SQUARE = "square_pixels"
SIGNER_KEYS = "signer", "signer_id", "speaker"
_ROW_KEYS = {
    "keypoints",
    "video",
    "gloss",
    "text",
    "name",
    "split",
    SQUARE,
    *SIGNER_KEYS,
    *RANGE_KEYS,
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_EXAMPLE = '{"keypoints": "clip.npy", "gloss": "JOHN BUY CAR"}'


class Entry(NamedTuple):
    row: Row
    place: str
    read: Callable[[], np.ndarray]  # the whole file
    path: Path | None = None
    is_video: bool = False
    has_square_pixels: bool = False  # x and y are both in the picture's heights
    split: str = ""  # the source's own: the row's, or else its file's
    key: str = ""  # what the hold-out hashes
    unread_keys: frozenset[str] = frozenset()
    frames: FrameRange = WHOLE

    def load(self) -> np.ndarray:
        return self.frames.cut(self.read(), self.place)

    @classmethod
    def of_file(cls, row: Row, place: str, path: Path, is_a_video: bool) -> "Entry":
        read = (
            partial(stored_keypoints, GENERATED, path)
            if is_a_video
            else partial(read_array, path, place)
        )
        return cls(row, place, read, path, is_a_video, is_a_video)


def _text(record: Mapping[str, Any], key: str, place: str) -> str | None:
    value = record.get(key)
    if value is None or value != value:  # pandas writes an empty cell as NaN
        return None
    if key == "gloss" and isinstance(value, list) and all(isinstance(v, str) for v in value):
        value = " ".join(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UserError(f'{place}: "{key}" must be text, as in {_EXAMPLE}.')
    if is_damaged(str(value)):
        raise UserError(f'{place}: "{key}" holds half of a character. Write it again.')
    return tidy(str(value).removesuffix(".0") if isinstance(value, float) else str(value))


def clip_key(record: Mapping[str, Any]) -> str:
    """Keypoints come first, since a row that has them may also say which video they are from."""
    return (
        "video"
        if record.get("keypoints") is None and record.get("video") is not None
        else "keypoints"
    )


def signer_of(record: Mapping[str, Any], place: str) -> str | None:
    return next(filter(None, (_text(record, key, place) for key in SIGNER_KEYS)), None)


def _split_of(record: Mapping[str, Any], place: str) -> str:
    if not (word := _text(record, "split", place)):
        return ""
    if not (split := split_named(word)):
        raise UserError(f'{place}: "split" is {word[:80]!r}. Write train, valid or test.')
    return split


def _row(record: Mapping[str, Any], name: str, place: str) -> Row:
    if (gloss := _text(record, "gloss", place)) is None:
        raise UserError(f'{place}: "gloss" is missing. Write each row like {_EXAMPLE}.')
    name = _text(record, "name", place) or printable(name)
    return Row(name, gloss, _text(record, "text", place) or None, signer_of(record, place))


def _is_header(names: Sequence[str]) -> bool:
    lowered = {name.lower() for name in names}
    return "gloss" in lowered and not lowered.isdisjoint(["keypoints", "video"])


def _with_types(record: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Convert the numbers and the flag in a row of separated values, where all is text."""
    typed = dict(record)
    for key in (*RANGE_KEYS, SQUARE):
        if (text := record.get(key)) is not None:
            try:
                typed[key] = _FLAGS[text.lower()] if key == SQUARE else float(text)
            except (KeyError, ValueError):
                fix = (
                    "Write true or false" if key == SQUARE else "Write a number such as 25 or 29.97"
                )
                raise UserError(f'{place}: "{key}" is {text[:80]!r}. {fix}.') from None
    return typed


def _read_table(table: Path, encoding: str | None) -> Iterator[Entry]:
    is_all_text = table.suffix.lower() in (".csv", ".tsv")
    for place, written in read_records(table, encoding, _is_header):
        record = {key.lower(): value for key, value in sorted(written.items())}
        if is_all_text:
            record = _with_types(record, place)
        key = clip_key(record)
        path = find_clip(record.get(key), table.parent, place, key)
        is_filmed = key == "video" or is_video(path)
        frames = frame_range(record, is_filmed, place)
        row = _row(record, record[key] + frames.suffix, place)
        yield Entry.of_file(row, place, path, is_filmed)._replace(
            frames=frames,
            has_square_pixels=is_filmed or record.get(SQUARE) is True,
            split=_split_of(record, place),
            unread_keys=frozenset(record.keys() - _ROW_KEYS),
        )


def _read_folder(folder: Path) -> Iterator[Entry]:
    for path in clips_under(folder):
        gloss, signer = labels_of(path, folder)
        record = {"gloss": printable(gloss), "signer": signer and printable(signer)}
        row = _row(record, path.relative_to(folder).as_posix(), str(path))
        yield Entry.of_file(row, str(path), path, is_video(path))


def _read_pickled(path: Path) -> Iterator[Entry]:
    records = read_pickle(path)
    for name, record in records.items() if isinstance(records, Mapping) else [("", None)]:
        place = f"{path}, clip {name!r}" if name else str(path)
        if not isinstance(record, Mapping) or "keypoint" not in record:
            raise UserError(
                f'{place} is not as MSKA saves it: records by name, each with "keypoint" and '
                '"gloss". Download it again, or convert it to train.jsonl and arrays.'
            )
        load = partial(checked, record["keypoint"], f"{place}: the keypoint array")
        yield Entry(_row(record, str(name), place), place, load, split=_split_of(record, place))


def _read_generated(table: Path) -> Iterator[Entry]:
    clips = RaggedArray(table.parent, table.stem)
    for number, record in read_json_lines(table):
        yield Entry(
            Row(**record), f"{table}, line {number}", partial(clips.__getitem__, number - 1)
        )


@dataclass(frozen=True)
class Source:
    folder: Path
    files: Mapping[str, Path]  # by split
    reader: Callable[[Path], Iterator[Entry]] = field(compare=False)

    @property
    def is_pickled(self) -> bool:
        return self.reader is _read_pickled

    @property
    def is_by_sign(self) -> bool:
        return self.reader is _read_folder

    def name_of(self, entry: Entry) -> str:
        """The clip's name without the user's folders, since it is stored and reported."""
        return public_path(entry.row.name.removeprefix(f"{self.folder}/"))

    def entries(self, split: str) -> Iterator[Entry]:
        """Reads the file of that split. In the training file, a row may name another."""
        for entry in self.reader(self.files[split]):
            if split != "train" and entry.split not in ("", split):
                raise UserError(
                    f'{entry.place}: "split" is {entry.split}, but the file is the {split} split. '
                    f'Remove "split" from the row, or move the row to {self.files["train"].name}.'
                )
            row = entry.row._replace(name=self.name_of(entry))
            yield entry._replace(row=row, split=entry.split or split, key=entry.row.name)

    def __iter__(self) -> Iterator[Entry]:
        """Reads every split. A signer's name is spelt as in its first row, whatever its case."""
        spellings: dict[str, str] = {}
        for entry in chain.from_iterable(map(self.entries, self.files)):
            if signer := entry.row.signer:
                signer = spellings.setdefault(signer.casefold(), signer)
            yield entry._replace(row=entry.row._replace(signer=signer))

    def clip_files(self) -> list[Entry]:
        """The entries that each have a file of their own, as those of pickles do not."""
        return [] if self.is_pickled else list(self)

    def published_glosses(self) -> list[str]:
        """The order of the original's classes, without its blank, if its file is there."""
        path = self.folder / "gloss2ids.pkl"
        numbers = read_pickle(path) if self.is_pickled and path.is_file() else {}
        if not isinstance(numbers, Mapping) or not all(type(n) is int for n in numbers.values()):
            raise UserError(f"{path} does not map glosses to numbers. Download or remove it.")
        return [tidy(str(gloss)) for gloss in sorted(numbers, key=numbers.__getitem__)][1:]


def _by_split(folder: Path, pattern: str) -> dict[str, Path]:
    is_wanted = Path.is_dir if pattern == _FOLDER else Path.is_file
    files = sorted(filter(is_wanted, folder.glob("[!.]*")))
    found = {}
    for split, names in _SPLIT_STEMS.items():
        paths = [path for path in files if re.fullmatch(pattern.format(names), path.name.lower())]
        if len(paths) > 1:
            raise UserError(
                f"{paths[0]} and {paths[1].name} are both the {split} split. Move one away."
            )
        if paths:
            found[split] = paths[0]
    return found


def generated_source(folder: Path) -> Source:
    return Source(folder, _by_split(folder, _TABLE), _read_generated)


def user_source(source: str, encoding: str | None = None) -> Source | None:
    """None for the generated signer."""
    if source == GENERATED_SIGNER:
        return None
    given = Path(source).expanduser().resolve()
    folder = given.parent if given.is_file() else given
    wanted = (
        "a folder with train.jsonl, with a folder of clips for each sign, or with MSKA's "
        "NAME.train, NAME.dev and NAME.test"
    )
    if not folder.is_dir():
        hint = suggest(source, [GENERATED_SIGNER]) if source.startswith("gen") else ""
        raise UserError(
            f"params.yaml: data.source is {source}, which is no folder. No stage fetches it: name "
            f"{wanted}. {hint or 'MSKA publishes them with its code.'}"
        )
    read_table = partial(_read_table, encoding=encoding)
    readers: dict[str, Callable[[Path], Iterator[Entry]]] = {
        _TABLE: read_table,
        _PICKLE: _read_pickled,
        **dict.fromkeys(_OTHER_TABLES, read_table),
    }
    for pattern, reader in readers.items():
        if "train" in (files := _by_split(folder, pattern)):
            if given not in (folder, *files.values()):
                raise UserError(
                    f"params.yaml: data.source is {source}, but splits are found by name, so "
                    f"{files['train'].name} beside it would be read. Name {wanted}."
                )
            if reader is read_table:
                warn_of_unread_splits(files)
            return Source(folder, files, reader)
    if given == folder and (clips := clips_under(folder)):
        if "train" not in (files := _by_split(folder, _FOLDER)):
            files = {"train": folder}
        require_clear(folder, files, clips)
        return Source(folder, files, _read_folder)
    raise UserError(f"params.yaml: data.source is {source}, which has no clips. Name {wanted}.")
