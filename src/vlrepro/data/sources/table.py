"""Turns the records of any kind of table into rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vlrepro.data.rows import LABELLED_BY, ImageRef, Rejected, Row, Url
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import ColumnChoice, Columns, in_folder
from vlrepro.data.sources.finder import Finder
from vlrepro.data.sources.names import is_url, name_under, split_named, split_of_file
from vlrepro.data.sources.values import Record, captions_in, stored_bytes, written_name
from vlrepro.io.textfiles import stream_lines

SAMPLE_ROWS = 100
_LONGEST_LINE = 2**24


def as_url(text: str) -> Url | Rejected:
    if text.lower().startswith(("http://", "https://")):
        return Url(text)
    return Rejected("not an http or https URL")


class Table:
    """What differs between a file and a hub data set is how a path leads to an image."""

    data: DataSettings
    split: str | None

    def locate(self, name: str, split: str | None) -> tuple[str, ImageRef]:
        raise NotImplementedError

    def choose_columns(
        self,
        origin: str,
        names: Sequence[str],
        sample: Sequence[Record],
        classes: Collection[str] = (),
    ) -> Columns:
        def found(name: str) -> str | None:
            name, image = self.locate(name, self.split)
            return None if isinstance(image, Rejected) else name

        return ColumnChoice(origin, names, sample, self.data, found, classes).choose()

    def row(self, place: str, record: Record, columns: Columns) -> Row:
        row, model = self._pair(place, record, columns), written_name(record.get(LABELLED_BY))
        return replace(row, labelled_by=model) if model else row

    def _pair(self, place: str, record: Record, columns: Columns) -> Row:
        cells = [record.get(column) for column in columns.captions]
        captions = tuple(captions_in(cells, place, self.data.encoding))
        named = split_named(str(record.get(columns.split or "split")))  # the first rows may lack it
        split, value = named or self.split, record.get(columns.image)
        name, image = written_name(value), stored_bytes(value)
        if columns.split and not named and written_name(record.get(columns.split)):
            return Row(place, name, Rejected("unknown split name"), captions)
        if image is not None:
            name = name or (written_name(record.get(columns.name)) if columns.name else "")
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
        return name_under(self._finder.root, image) if isinstance(image, Path) else name, image

    def lines(self, longest: int = _LONGEST_LINE) -> Iterator[tuple[int, str]]:
        return enumerate(stream_lines(self.path, self.data.encoding, longest), start=1)
