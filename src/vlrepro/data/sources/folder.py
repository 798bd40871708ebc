"""A local folder: images with sidecars, caption tables or shards, and the splits that it gives."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vlrepro.data.records import EXTENSIONS, NoTable, has_extension, is_columnar, starts_as_json
from vlrepro.data.rows import (
    MOST_CAPTION_CHARACTERS,
    UNLISTED,
    WITHOUT_CAPTIONS,
    Rejected,
    Row,
    Source,
)
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.delimited import read_delimited
from vlrepro.data.sources.paths import (
    comparable,
    exclusion,
    is_image_file,
    is_image_name,
    is_litter,
    name_under,
    split_of_file,
    split_of_folders,
    walk,
)
from vlrepro.data.sources.sidecars import read_webdataset, sidecar_kinds, with_sidecars
from vlrepro.data.sources.tables import TableFile, read_json, read_parquet
from vlrepro.errors import UserError
from vlrepro.io.textfiles import stream_lines

_READERS = {
    "csv": read_delimited,
    "json": read_json,
    "parquet": read_parquet,
    "webdataset": read_webdataset,
}
_EXTENSIONS = {**EXTENSIONS, "webdataset": r"tar(\.gz)?|tgz"}

_CAPTION_FOLDER = re.compile(
    r"(.*[\W_])?(caption|text|txt|prompt|description|tag|json)s?([\W_].*)?"
)
_MASK = re.compile(r"(.*)([-_.]mask(label)?)", re.I)

_USUAL_TABLE = re.compile(r"metadata\.|(.*[_.-])?captions?[_.-]|.*\.token", re.I)
_NEVER_TABLE = re.compile(
    r"readme|licen[cs]e|.*\.lemma\.token|.*_stats\.json"
    r"|(state|dataset_info|dataset_dict)\.json|cache-\w+\.arrow",  # from `datasets`
    re.I,
)
_SECOND_CAPTION_FILE = (
    "its picture has another caption file, which comes first. To use it, list that in data.exclude"
)
# Why a file is not used, by its name. The first that fits counts.
_UNUSED = {
    rf"({_NEVER_TABLE.pattern}).*|thumbs\.db|desktop\.ini": "about the set, and not part of it",
    r".*\.(xlsx?|xlsm|ods|numbers)": "a workbook. To use it, save it as metadata.csv",
    r".*\.(zip|tar|tgz|tar\.gz)": "an archive. To use it, set data.source to it",
    r".*\.(7z|rar|bz2|xz|zst)": "an archive. To use it, unpack it",
    r".*\.(txt|caption|json)": (
        "no one picture has its name, beside it or beside a folder called captions. "
        "If it is a table, set data.source to it"
    ),
    r".*": "neither a picture nor the captions' table. If it is a table, set data.source to it",
}


# One file of rows


def format_by_name(path: Path) -> str | None:
    """Return the value of `data.format` that a file's extension stands for, if any."""
    return next((kind for kind, end in _EXTENSIONS.items() if has_extension(path, end)), None)


def _format_by_content(table: TableFile) -> str:
    if is_columnar(table.path):
        return "parquet"
    with table.path.open("rb") as file:
        head = file.read(512)
    named = format_by_name(table.path)
    if head[257:262] == b"ustar" or named == "webdataset":
        return "webdataset"
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise NoTable(f"{table.path} is a workbook or a zip file. Save it as CSV, or name it .zip.")
    if is_image_file(table.path):
        raise NoTable(f"{table.path} is one image. Name the folder that holds them all.")
    if named == "json" or starts_as_json(line for _, line in table.lines()):
        return "json"
    return "csv"


def read_file(path: Path, root: Path, data: DataSettings) -> Source:
    """Read one table or tar of the source at `root`, as `data.format` or else its content says."""
    table = TableFile(path, root, data)
    kind = _format_by_content(table) if data.format in ("auto", "folder") else data.format
    return _READERS[kind](table)


# A folder of files


def read_folder(root: Path, data: DataSettings) -> Source:
    """Read the rows of a folder's tables, and then the images that no table lists."""
    folder = _Folder(root, data)
    tables = folder.tables()
    unused = folder.unused([*tables, *(path for path, *_ in split_lists(root, root, data))])
    if not tables and not folder.images:
        problem = f"{root} holds no images, caption table or shards."
        fix = "Name another source; `vlrepro inspect --help` lists the kinds."
        raise UserError(" ".join([problem, *unused, fix, "For clips or questions, give --family."]))
    if not tables and not folder.sidecars and data.needs_written_captions:
        problem = f"{root} has {len(folder.images)} pictures, and no caption file or table."
        raise NoTable(" ".join([problem, *unused, WITHOUT_CAPTIONS]))
    reading = _summary(root, tables)
    if folder.has_text_files or not tables:
        reading.append(
            f"{len(folder.images)} image files, {len(folder.sidecars)} with a caption file."
        )
    only_listed = bool(tables) and not folder.has_text_files and data.needs_captions

    def rows() -> Iterator[Row]:
        images, listed = set(folder.images), set()
        for path, table in tables.items():
            for row in table.rows():
                if isinstance(image := row.image, Path):
                    # On macOS, a table's path opens a file whatever its case.
                    listed.add(image if image in images else comparable(str(image)))
                    row = folder.noted(row, image, name_under(root, path))
                yield row
        for image in folder.images:
            if image in listed or comparable(str(image)) in listed:
                continue
            if only_listed:
                name = name_under(root, image)
                yield folder.noted(Row(name, name, Rejected(UNLISTED), ()), image, "a table")
            else:
                yield folder.noted(folder.row(image), image, None)

    return Source([*reading, *unused], rows)


def has_captions(root: Path, data: DataSettings) -> bool:
    """Return whether a folder has images, with text sidecars or a table of a usual name."""
    folder = _Folder(root, data)
    tables = (path for path in folder.others if _USUAL_TABLE.match(path.name))
    return bool(folder.images) and (any(map(format_by_name, tables)) or folder.has_text_files)


class _Listing:
    """Sorts a folder's files into pictures, their sidecars, and the rest."""

    def __init__(self, root: Path, data: DataSettings) -> None:
        self.root, self._kinds = root, sidecar_kinds(data)
        self.litter: list[Path] = []
        self.excluded: list[Path] = []
        self.images: list[Path] = []
        self.others: list[Path] = []
        is_excluded = exclusion(data.exclude)
        for path in walk(root, self.litter):
            if is_excluded(name_under(root, path)):
                self.excluded.append(path)
            elif is_image_file(path):
                self.images.append(path)
            else:
                self.others.append(path)
        self._stems = {os.path.splitext(image)[0] for image in self.images}  # noqa: PTH122
        self._named: dict[str, list[Path]] = defaultdict(list)
        for path in self.others:
            self._named[comparable(str(path))].append(path)
        beside = {image: found for image in self.images if (found := [*self._beside(image)])}
        apart = self._in_sister_folders()
        # Each picture's, by extension. Of two with one extension, the first counts.
        self.sidecars = {image: dict(reversed(found)) for image, found in (apart | beside).items()}
        self.beside = {image: self.sidecars[image] for image in beside}
        self.claimed = {path for found in (*beside.values(), *apart.values()) for _, path in found}

    def has(self, path: str) -> bool:
        return comparable(path) in self._named

    def _beside(self, image: Path) -> Iterator[tuple[str, Path]]:
        """Yield an image's sidecars with their extensions.

        Their names may be in any case of letters, unless another image has exactly that name.
        """
        for kind in self._kinds:
            for start in (str(image), str(image).removesuffix(image.suffix)):
                for path in self._named.get(comparable(f"{start}.{kind}"), []):
                    stem = str(path)[: -len(kind) - 1]
                    if stem == start or stem not in self._stems:
                        yield kind, path

    def _parts(self, path: Path) -> tuple[str, ...]:
        return PurePosixPath(comparable(name_under(self.root, path))).parts

    def _in_sister_folders(self) -> dict[Path, list[tuple[str, Path]]]:
        """Match `captions/x/a.txt` to `x/a.png` or `ANY/x/a.png`, if only one is there."""
        with_images = {image.parent for image in self.images}
        files: dict[tuple[str, ...], list[tuple[str, Path]]] = defaultdict(list)
        for path in self.others:
            *folders, _ = self._parts(path)
            rest = [name for name in folders if not _CAPTION_FOLDER.fullmatch(name)]
            kind = path.suffix[1:].lower()
            if rest != folders and kind in self._kinds and path.parent not in with_images:
                files[*rest, comparable(path.stem)].append((kind, path))
        claims = defaultdict(list)
        for image in self.images if files else []:
            if key := next(filter(files.__contains__, self._sister_keys(image)), None):
                claims[key].append(image)
        return {images[0]: files[key] for key, images in claims.items() if len(images) == 1}

    def _sister_keys(self, image: Path) -> Iterator[tuple[str, ...]]:
        *folders, name = self._parts(image)
        for dropped in range(len(folders), -1, -1):
            for last in (name, comparable(image.stem)):
                yield *folders[:dropped], *folders[dropped + 1 :], last

    def mask_pattern(self, image: Path) -> str | None:
        """Return a pattern for `data.exclude`, if the image looks like another picture's mask."""
        if image.parent != self.root and image.parent.name.lower() in ("mask", "masks"):
            return f"{image.parent.name}/"
        mask = _MASK.fullmatch(str(image.with_suffix("")))
        return f"*{mask[2]}.*" if mask and mask[1] in self._stems else None

    def names(self, paths: Sequence[Path]) -> str:
        """List the first few paths, for a message."""
        shown = ", ".join(repr(name_under(self.root, path)) for path in paths[:8])
        return f"{shown} and {len(paths) - 8} more" if len(paths) > 8 else shown


class _Folder(_Listing):
    """Decides which of a folder's files give the captions, and accounts for the others."""

    def __init__(self, root: Path, data: DataSettings) -> None:
        super().__init__(root, data)
        self.data = data
        self.has_text_files = any(kinds.keys() - {"json"} for kinds in self.beside.values())
        self.owned = {path for kinds in self.sidecars.values() for path in kinds.values()}

    def _is_img2dataset(self, shard: Path) -> bool:
        return self.has(f"{shard.parent / shard.stem}_stats.json")

    def _is_log(self, path: Path) -> bool:
        """Return whether this is the list of tried URLs that img2dataset leaves beside a shard."""
        shards = (path.with_suffix(".tar"), path.with_suffix(""))
        return (
            path.suffix == ".parquet"
            and any(map(Path.exists, shards))
            and self._is_img2dataset(path)
        )

    def tables(self) -> dict[Path, Source]:
        """Open the tables or shards that give the captions, trying the likeliest names first."""
        if self.data.format == "folder" or (self.images and self.data.captions != "auto"):
            return {}
        files = [
            path
            for path in self.others
            if path not in self.owned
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
        if not self.has_text_files:
            guesses.append([path for path in files if format_by_name(path) != "webdataset"])
        refusals: list[NoTable] = []
        for paths in guesses:
            tables = {}
            for path in paths:
                try:
                    tables[path] = read_file(path, self.root, self.data)
                except NoTable as refusal:
                    refusals.append(refusal)
            if tables:
                _require_one_set(list(tables), paths, refusals)
                return tables
        if refusals and not self.sidecars:
            is_optional = self.images and self.data.needs_captions
            advice = f" Or do without it. {WITHOUT_CAPTIONS}" if is_optional else ""
            raise NoTable(f"{refusals[0]}{advice}")
        return {}

    def row(self, image: Path) -> Row:
        """Return an image's row, with the captions of its sidecars."""
        name, files = name_under(self.root, image), self.sidecars.get(image, {})
        row = Row(name, name, image, ())
        if self.data.captions != "auto":
            return row
        try:
            sizes = {kind: path.stat().st_size for kind, path in files.items()}
            kinds = [kind for kind in files if sizes[kind] <= 100 * MOST_CAPTION_CHARACTERS]
            if files.keys() - {"json", *kinds}:
                return replace(row, image=Rejected("caption too long"))
            contents = {kind: files[kind].read_bytes() for kind in kinds}
        except OSError:
            return replace(row, image=Rejected("unreadable caption file"))
        return with_sidecars(row, contents, self.data, self._is_img2dataset(image.parent))

    def noted(self, row: Row, image: Path, tables: str | None) -> Row:
        """Add notes on what was passed over or looks wrong. `tables` overrule the sidecars."""
        notes = list(row.notes)
        if tables and (kinds := " and ".join(f".{k}" for k in self.sidecars.get(image, ()))):
            notes.append(
                f"Its {kinds} is not used, since the captions are from {tables}. "
                "To use such files instead, set data.format to folder."
            )
        if pattern := self.mask_pattern(image):
            notes.append(f'It looks like a mask. If so, set data.exclude to ["{pattern}"].')
        return replace(row, notes=tuple(notes)) if notes else row

    def unused(self, used: Collection[Path]) -> list[str]:
        """Return a sentence for each reason why files are not used."""
        reasons = defaultdict(list)
        reasons["hidden, the system's, or a project"] = self.litter
        reasons["left out by data.exclude"] = self.excluded
        known = {*used, *self.owned}
        if self.data.captions != "auto":
            overruled = {*self.owned, *filter(format_by_name, self.others)} - {*used}
            reasons[f"data.captions is {self.data.captions}"] = sorted(overruled)
            known |= overruled
        reasons[_SECOND_CAPTION_FILE] = sorted(self.claimed - known)
        known |= self.claimed
        for path in (path for path in self.others if path not in known):
            pattern = next(p for p in _UNUSED if re.fullmatch(p, path.name, re.I | re.S))
            reasons["img2dataset's log" if self._is_log(path) else _UNUSED[pattern]].append(path)
        return [f"Not used: {self.names(paths)}: {why}." for why, paths in reasons.items() if paths]


def _series(path: Path) -> str:
    """Return a path without its numbers, which the shards of one table have in common."""
    return re.sub(r"[0-9a-f]{8,}|\d+", "", str(path))


def _require_one_set(
    tables: Sequence[Path], tried: Sequence[Path], refusals: Sequence[NoTable]
) -> None:
    """Refuse tables that do not add up, as shards, splits and different folders do."""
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
    """Describe how the tables are read, in one line for all that are read alike."""
    alike = defaultdict(list)
    for path, table in tables.items():
        alike[" ".join(table.reading)].append(name_under(root, path))
    lines = []
    for reading, names in alike.items():
        shown = ", ".join(names) if len(names) < 5 else f"{names[0]} and {len(names) - 1} more"
        lines.append(f"{shown}. {reading}")
    return lines


# The splits that no table gives


def _image_key(name: str) -> PurePosixPath:
    """Return a name in a form that is equal with and without the image's extension."""
    path = PurePosixPath(comparable(name.strip().replace("\\", "/")))
    return path.with_suffix("") if is_image_name(path.name) else path


def _listed_names(path: Path, encoding: str | None) -> list[str]:
    """Return the names in a list such as Flickr's `trainImages.txt`, or none for another file."""
    names = []
    for line in filter(None, map(str.strip, stream_lines(path, encoding))):
        name = re.sub(r" \d+\Z", "", line)  # a class may follow
        if not re.fullmatch(r"[^,;|\t]+" if is_image_name(name) else r"[\w/\\-]+", name):
            return []
        names.append(name)
    return names


def split_lists(
    root: Path, folder: Path, data: DataSettings
) -> Iterator[tuple[Path, str, list[str]]]:
    """Yield each file that lists a split's images, with that split and the names.

    Lists are looked for in `folder` and, if that is all of the source, one level down.
    """
    patterns = ["*.txt", "*.csv"]
    if folder == root:
        patterns.append("*/*.txt")
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        split = None if is_litter(path.name) else split_of_file(Path(path.name))
        if split and (names := _listed_names(path, data.encoding)):
            yield path, split, names


def with_own_splits(source: Source, root: Path, folder: Path, data: DataSettings) -> Source:
    """Give each row that has no split the one that a list of names, or else its folder, gives."""
    lists = list(split_lists(root, folder, data))
    listed = {_image_key(name): split for _, split, names in lists for name in names}

    def split_of(row: Row) -> str | None:
        if listed:
            key = _image_key(row.name)
            for start in range(len(key.parts)):
                if split := listed.get(PurePosixPath(*key.parts[start:])):
                    return split
        is_inside = isinstance(row.image, Path) and not row.name.startswith("..")
        return split_of_folders(PurePosixPath(row.name).parent) if is_inside else None

    def rows() -> Iterator[Row]:
        for row in source.rows():
            split = None if row.split else split_of(row)
            yield replace(row, split=split) if split else row

    reading = list(source.reading)
    if lists:
        reading.append(f"Splits from {', '.join(path.name for path, *_ in lists)}.")
    return Source(reading, rows)
