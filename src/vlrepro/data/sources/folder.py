"""A folder: images with `.txt` files beside them, caption tables, or shards."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

from vlrepro.data.rows import MOST_CAPTION_CHARACTERS, UNLISTED, Rejected, Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import NoCaptionTable
from vlrepro.data.sources.files import format_by_name, read_file
from vlrepro.data.sources.finder import is_image_file, walk
from vlrepro.data.sources.names import comparable, name_under, split_of_file
from vlrepro.errors import UserError
from vlrepro.io.textfiles import read_lines

_USUAL_TABLE = re.compile(r"metadata\.|(.*[_.-])?captions?[_.-]|.*\.token", re.I)
_NEVER_TABLE = re.compile(r"readme|licen[cs]e|.*\.lemma\.token|.*_stats\.json", re.I)


class _Folder:
    def __init__(self, root: Path, data: DataSettings) -> None:
        self.root, self.data = root, data
        self.images: list[Path] = []
        self.others: dict[str, list[Path]] = defaultdict(list)  # by comparable name
        for path in walk(root):
            if is_image_file(path):
                self.images.append(path)
            else:
                self.others[comparable(str(path))].append(path)
        self._stems = {os.path.splitext(image)[0] for image in self.images}  # noqa: PTH122

    def _beside(self, image: Path, *extensions: str) -> Path | None:
        """In any case of letters, unless another image has exactly that name."""
        starts = [str(image), str(image).removesuffix(image.suffix)]
        for extension, start in product(extensions, starts):
            for path in self.others.get(comparable(start + extension), []):
                stem = str(path)[: -len(extension)]
                if stem == start or stem not in self._stems:
                    return path
        return None

    def sidecar(self, image: Path) -> Path | None:
        extensions = [".txt", ".caption"]
        if (chosen := f".{self.data.caption_column}") in extensions:
            extensions = [chosen]
        return self._beside(image, *extensions)

    def _is_img2dataset(self, shard: Path) -> bool:
        return comparable(f"{shard.parent / shard.stem}_stats.json") in self.others

    def _is_log(self, path: Path) -> bool:
        """Beside each tar or folder, img2dataset lists in Parquet the URLs that it tried."""
        shards = (path.with_suffix(".tar"), path.with_suffix(""))
        return (
            path.suffix == ".parquet"
            and any(map(Path.exists, shards))
            and self._is_img2dataset(path)
        )

    def tables(self, has_sidecars: bool) -> dict[Path, Source]:
        if self.data.format == "folder":
            return {}
        owned = {self._beside(image, end) for image in self.images for end in (".txt", ".json")}
        files = [
            path
            for path in chain.from_iterable(self.others.values())
            if path not in owned
            and (kind := format_by_name(path))
            and self.data.format in ("auto", kind)
            and not (_NEVER_TABLE.match(path.name) or self._is_log(path))
        ]
        usual = [path for path in files if _USUAL_TABLE.match(path.name)]
        if any(splits := {split_of_file(Path(path.name)) for path in usual}):
            usual += [p for p in files if split_of_file(Path(p.name)) not in {*splits, None}]
        shards = [path for path in files if format_by_name(path) in ("parquet", "webdataset")]
        # Beside images, a tar is more likely the archive that they came in.
        guesses = [usual] if self.images else [shards, usual]
        if not has_sidecars:
            guesses.append([path for path in files if format_by_name(path) != "webdataset"])
        refusals: list[NoCaptionTable] = []
        for paths in guesses:
            tables = {}
            for path in paths:
                try:
                    tables[path] = read_file(path, self.root, self.data)
                except NoCaptionTable as refusal:
                    refusals.append(refusal)
            if tables:
                _require_one_set(list(tables), paths, refusals)
                return tables
        if refusals and not has_sidecars:
            raise refusals[0]
        return {}

    def row(self, image: Path) -> Row:
        name, text = name_under(self.root, image), self.sidecar(image)
        try:
            if text and text.stat().st_size > 100 * MOST_CAPTION_CHARACTERS:
                return Row(name, name, Rejected("caption too long"), ())
            lines = [line for _, line in read_lines(text, self.data.encoding)] if text else []
        except UserError:
            return Row(name, name, Rejected("caption file needs data.encoding"), ())
        except OSError:
            return Row(name, name, Rejected("unreadable caption file"), ())
        if lines and self._is_img2dataset(image.parent):
            lines = ["\n".join(lines)]
        return Row(name, name, image, tuple(lines))


def _series(path: Path) -> str:
    """What the shards of one table have in common."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "", str(path))


def _require_one_set(
    tables: Sequence[Path], tried: Sequence[Path], refusals: Sequence[NoCaptionTable]
) -> None:
    """Tables add up only if they are shards, splits, or in different folders."""
    series = set(map(_series, tables))
    for path in tried:
        if path not in tables and _series(path) in series:
            raise next(refusal for refusal in refusals if str(path) in str(refusal))
    rivals: dict[tuple[Path, str | None], dict[str, Path]] = defaultdict(dict)
    for path in tables:
        rivals[path.parent, split_of_file(Path(path.name))][_series(path)] = path
    for (folder, _), paths in rivals.items():
        is_shard = [format_by_name(path) in ("parquet", "webdataset") for path in paths.values()]
        if len(paths) > 1 and not all(is_shard):
            names = ", ".join(path.name for path in paths.values())
            raise UserError(
                f"{folder} has several caption tables: {names}. Set data.source to the one to use."
            )


def _summary(root: Path, tables: dict[Path, Source]) -> list[str]:
    alike = defaultdict(list)
    for path, table in tables.items():
        alike[" ".join(table.reading)].append(name_under(root, path))
    lines = []
    for reading, names in alike.items():
        shown = ", ".join(names) if len(names) < 5 else f"{names[0]} and {len(names) - 1} more"
        lines.append(f"{shown}. {reading}")
    return lines


def has_captions(root: Path, data: DataSettings) -> bool:
    """Whether the folder has images, with `.txt` files beside them or a table of a usual name."""
    folder = _Folder(root, data)
    tables = (path for path in chain(*folder.others.values()) if _USUAL_TABLE.match(path.name))
    return bool(folder.images) and (
        any(map(format_by_name, tables)) or any(map(folder.sidecar, folder.images))
    )


def read_folder(root: Path, data: DataSettings) -> Source:
    folder = _Folder(root, data)
    sidecars = sum(folder.sidecar(image) is not None for image in folder.images)
    tables = folder.tables(has_sidecars=sidecars > 0)
    if not tables and not folder.images:
        raise UserError(
            f"{root} holds no images, caption table or shards. Name another source; "
            "`vlrepro inspect --help` lists the kinds."
        )
    reading = _summary(root, tables)
    if sidecars or not tables:
        reading.append(f"{len(folder.images)} image files, {sidecars} with a .txt beside them.")

    def rows() -> Iterator[Row]:
        images, listed = set(folder.images), set()
        for table in tables.values():
            for row in table.rows():
                if isinstance(row.image, Path):
                    # On macOS, a table's path opens a file whatever its case.
                    listed.add(row.image if row.image in images else comparable(str(row.image)))
                yield row
        for image in folder.images:
            if image not in listed and comparable(str(image)) not in listed:
                row = folder.row(image)
                is_unlisted = tables and not sidecars and data.needs_captions
                yield replace(row, image=Rejected(UNLISTED)) if is_unlisted else row

    return Source(reading, rows)
