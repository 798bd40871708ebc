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


def open_data(params: Params) -> Source:
    """Open `data.source`, with each image's captions, or else its class, as its labels."""
    source = _open_with_optional_table(params.data)

    def rows() -> Iterator[Row]:
        return map(_with_class_label, source.rows())

    return replace(source, rows=rows)


def _open_with_optional_table(data: DataSettings) -> Source:
    """Open the source, or only its images if the table beside them has no captions."""
    try:
        return open_source(data)
    except NoTable as refusal:
        folder = local_path(data.source)
        names_a_table = data.caption_column or data.image_column or data.format != "auto"
        if names_a_table or not _has_images(folder):
            raise
        say(f"The images are read without a table. {refusal}")
        return open_source(replace(data, format="folder"))


def _has_images(folder: Path | None) -> bool:
    return folder is not None and folder.is_dir() and any(map(is_image_file, walk(folder)))


def _with_class_label(row: Row) -> Row:
    """Label an image that has no caption by its folder: "cats" for `train/cats/images/tom.jpg`."""
    if row.captions or not isinstance(row.image, Path):
        return row
    label = class_folder(row.name)
    return replace(row, captions=(label,) if label else ())
