"""Opens `data.source` through the common reader, for a family that needs no captions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vlrepro.data.records import NoTable
from vlrepro.data.rows import Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.paths import class_folder, is_image_file, walk
from vlrepro.data.sources.recognise import local_path, open_source
from vlrepro.errors import say
from vlrepro.families.autoencoder.settings import Params


def _opened(data: DataSettings) -> Source:
    try:
        return open_source(data)
    except NoTable as refusal:
        folder = local_path(data.source)
        is_asked_for = data.caption_column or data.image_column or data.format != "auto"
        if is_asked_for or not (
            folder and folder.is_dir() and any(map(is_image_file, walk(folder)))
        ):
            raise
        say(f"The images are read without a table. {refusal}")
        return open_source(replace(data, format="folder"))


def _labelled(row: Row) -> Row:
    """An image without a caption gets its folder's name, as in `train/cats/images/tom.jpg`."""
    if row.captions or not isinstance(row.image, Path):
        return row
    label = class_folder(row.name)
    return replace(row, captions=(label,) if label else ())


def open_data(params: Params) -> Source:
    source = _opened(params.data)

    def rows() -> Iterator[Row]:
        return map(_labelled, source.rows())

    return replace(source, rows=rows)
