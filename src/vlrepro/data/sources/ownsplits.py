"""A local source's own splits, where no table gives them: by list of names, or by folder."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vlrepro.data.rows import Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.names import (
    comparable,
    is_image_name,
    is_litter,
    split_of_file,
    split_of_folders,
)
from vlrepro.io.textfiles import stream_lines


def _key(name: str) -> PurePosixPath:
    path = PurePosixPath(comparable(name.strip().replace("\\", "/")))
    return path.with_suffix("") if is_image_name(path.name) else path


def _listed_names(path: Path, encoding: str | None) -> list[str]:
    """Nothing, unless the file is a list of images, as Flickr's `trainImages.txt`."""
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
    """Lists are looked for in `folder` and, if that is all of the source, one level down."""
    patterns = ["*.txt", "*.csv", *(["*/*.txt"] if folder == root else [])]
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        split = None if is_litter(path.name) else split_of_file(Path(path.name))
        if split and (names := _listed_names(path, data.encoding)):
            yield path, split, names


def with_own_splits(source: Source, root: Path, folder: Path, data: DataSettings) -> Source:
    lists = list(split_lists(root, folder, data))
    listed = {_key(name): split for _, split, names in lists for name in names}

    def split_of(row: Row) -> str | None:
        if listed:
            key = _key(row.name)
            for start in range(len(key.parts)):
                if split := listed.get(PurePosixPath(*key.parts[start:])):
                    return split
        is_inside = isinstance(row.image, Path) and not row.name.startswith("..")
        return split_of_folders(PurePosixPath(row.name).parent) if is_inside else None

    def rows() -> Iterator[Row]:
        for row in source.rows():
            split = None if row.split else split_of(row)
            yield replace(row, split=split) if split else row

    reading = [f"Splits from {', '.join(path.name for path, *_ in lists)}."] if lists else []
    return Source([*source.reading, *reading], rows)
