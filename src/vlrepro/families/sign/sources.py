"""Finds and reads labelled clips: a folder of JSON Lines and arrays, or MSKA's pickles."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlrepro.data.shards import RaggedArray
from vlrepro.errors import UserError, suggest
from vlrepro.families.sign.clips import checked, find_array, read_array
from vlrepro.families.sign.prepared import Row
from vlrepro.families.sign.settings import GENERATED_SIGNER
from vlrepro.io.pickles import read_pickle
from vlrepro.io.textfiles import is_damaged, printable, read_json_lines, tidy

_SPLIT_NAMES = {"train": "train", "valid": "valid|validation|val|dev", "test": "test"}
# Such as train.jsonl; then Phoenix-2014T.train or csl_train.pkl.
_TABLE, _PICKLE = r"({})\.jsonl(\.gz)?", r".+\.({0})(\.gz)?|(.*[._-])?({0})\.(pkl|pickle)(\.gz)?"
_EXAMPLE = '{"keypoints": "clip.npy", "gloss": "JOHN BUY CAR"}'


class Entry(NamedTuple):
    row: Row
    place: str
    load: Callable[[], np.ndarray]
    path: Path | None = None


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


def signer_of(record: Mapping[str, Any], place: str) -> str | None:
    return _text(record, "signer", place) or None


def _row(record: Mapping[str, Any], name: str, place: str) -> Row:
    if (gloss := _text(record, "gloss", place)) is None:
        raise UserError(f'{place}: "gloss" is missing. Write each row like {_EXAMPLE}.')
    name = _text(record, "name", place) or printable(name)
    return Row(name, gloss, _text(record, "text", place) or None, signer_of(record, place))


def _read_table(table: Path) -> Iterator[Entry]:
    for number, record in read_json_lines(table):
        place = f"{table}, line {number}"
        path = find_array(record.get("keypoints"), table.parent, place)
        row = _row(record, record["keypoints"], place)
        yield Entry(row, place, partial(read_array, path, place), path)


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
        yield Entry(_row(record, str(name), place), place, load)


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
    reader: Callable[[Path], Iterator[Entry]]

    @property
    def is_pickled(self) -> bool:
        return self.reader is _read_pickled

    def entries(self, split: str) -> Iterator[Entry]:
        return self.reader(self.files[split]) if split in self.files else iter([])

    def published_glosses(self) -> list[str]:
        """The order of the original's classes, without its blank, if its file is there."""
        path = self.folder / "gloss2ids.pkl"
        numbers = read_pickle(path) if self.is_pickled and path.is_file() else {}
        if not isinstance(numbers, Mapping) or not all(type(n) is int for n in numbers.values()):
            raise UserError(f"{path} does not map glosses to numbers. Download or remove it.")
        return [tidy(str(gloss)) for gloss in sorted(numbers, key=numbers.__getitem__)][1:]


def _by_split(folder: Path, pattern: str) -> dict[str, Path]:
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file())
    found = {}
    for split, names in _SPLIT_NAMES.items():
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


def user_source(source: str) -> Source | None:
    """None for the generated signer."""
    if source == GENERATED_SIGNER:
        return None
    given = Path(source).expanduser().resolve()
    folder = given.parent if given.is_file() else given
    wanted = "a folder with train.jsonl, or with MSKA's NAME.train, NAME.dev and NAME.test"
    if not folder.is_dir():
        hint = suggest(source, [GENERATED_SIGNER]) if source.startswith("gen") else ""
        raise UserError(
            f"params.yaml: data.source is {source}, which is no folder. No stage fetches it: name "
            f"{wanted}. {hint or 'MSKA publishes them with its code.'}"
        )
    for pattern, reader in ((_TABLE, _read_table), (_PICKLE, _read_pickled)):
        if "train" in (files := _by_split(folder, pattern)):
            if given not in (folder, *files.values()):
                raise UserError(
                    f"params.yaml: data.source is {source}, but splits are found by name, so "
                    f"{files['train'].name} beside it would be read. Name {wanted}."
                )
            return Source(folder, files, reader)
    raise UserError(f"params.yaml: data.source is {source}, which has no clips. Name {wanted}.")
