"""Finds the local folders that a source of captioned images is read from."""

from collections.abc import Callable, Iterator
from pathlib import Path

from vlrepro.data.rows import Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.archives import archives_in
from vlrepro.data.sources.folder import split_lists
from vlrepro.data.sources.hub import PREFIX
from vlrepro.data.sources.recognise import local_path
from vlrepro.io.links import folder_outside, hashable_folder, require_outside_outputs


def _image_folders(source: Source) -> Iterator[Path]:
    for row in source.rows():
        if isinstance(row.image, Path):
            yield row.image.parent
        elif isinstance(row.image, bytes):
            return  # such a source holds all its images, and is slow to go through


def _images_outside(path: Path, data: DataSettings, opened: Callable[[], Source]) -> Path | None:
    if data.image_folder:
        return Path(data.image_folder).expanduser().resolve()
    if archives_in(path, data):
        return None
    return folder_outside(path, set(_image_folders(opened())))


def source_links(data: DataSettings, opened: Callable[[], Source]) -> dict[str, Path | None]:
    """Return the local paths of the source and of any images outside it, for DVC to watch."""
    if source := local_path(data.source):
        require_outside_outputs(source, f"params.yaml: data.source is {data.source}")
    images = None
    if source and not data.source.startswith(PREFIX):
        lists = split_lists(source.parent, source.parent, data) if source.is_file() else []
        if any(path != source for path, *_ in lists):
            hashable_folder(source := source.parent, data.source, "lists of splits")
        images = _images_outside(source, data, opened)
    return {"source": source, "images": hashable_folder(images, data.source)}
