"""A local source's own splits, where no table gives them: by list of names, or by folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vlrepro.data.rows import Row, Source
from vlrepro.data.sources.names import (
    comparable,
    is_image_name,
    is_litter,
    split_of_file,
    split_of_folders,
)
from vlrepro.textfiles import stream_lines


def _key(name: str) -> PurePosixPath:
    path = PurePosixPath(comparable(name.strip().replace("\\", "/")))
    return path.with_suffix("") if is_image_name(path.name) else path


def _listed_names(path: Path) -> list[str]:
    """Nothing, unless the file is a list of images, as Flickr's `trainImages.txt`."""
    names = []
    for line in filter(None, map(str.strip, stream_lines(path, "latin-1"))):
        if not is_image_name(line) and not line.replace("_", "").replace("-", "").isalnum():
            return []
        names.append(line)
    return names


def with_own_splits(source: Source, root: Path, folder: Path) -> Source:
    """Lists are looked for in `folder` and, if that is all of the source, one level down."""
    listed: dict[PurePosixPath, str] = {}
    lists = []
    for path in sorted([*folder.glob("*.txt"), *(root.glob("*/*.txt") if folder == root else [])]):
        split = None if is_litter(path.name) else split_of_file(Path(path.name))
        if split and (names := _listed_names(path)):
            listed |= dict.fromkeys(map(_key, names), split)
            lists.append(path.name)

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

    reading = [f"Splits from {', '.join(lists)}."] if lists else []
    return Source([*source.reading, *reading], rows)
