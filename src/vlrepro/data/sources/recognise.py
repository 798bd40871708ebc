"""Tells what kind of source `data.source` is, and opens it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Literal, assert_never

from vlrepro.data.rows import EXCLUDED, Rejected, Row, Source
from vlrepro.data.settings import SCENES, SHAPES, DataSettings
from vlrepro.data.sources.archives import archives_in, read_unpacked
from vlrepro.data.sources.folder import has_captions, read_file, read_folder, with_own_splits
from vlrepro.data.sources.hub import PREFIX, HubName, read_hub
from vlrepro.data.sources.openmoji import read_openmoji
from vlrepro.data.sources.paths import class_folder, exclusion, is_url, name_under, walk
from vlrepro.data.sources.published import TORCHVISION, download_published, published_reader
from vlrepro.data.sources.shapes import read_shapes
from vlrepro.errors import UserError
from vlrepro.io.redaction import redact_urls

_OPENMOJI = "openmoji"


def local_path(source: str, key: str = "params.yaml: data.source") -> Path | None:
    """Return a source's file or folder, if it is on this machine. `key` is for the message."""
    if source.startswith(PREFIX):
        folder = HubName.parse(source).folder
        return folder and folder.resolve()
    if source.startswith(TORCHVISION):
        return None
    path = Path(source).expanduser()
    if source in (_OPENMOJI, SCENES, SHAPES) or (source.lower() == _OPENMOJI and not path.exists()):
        return None
    if not (path.is_file() or path.is_dir()):
        fix = "Download it first" if is_url(source) else "Correct the path"
        raise UserError(
            f"{key} is {source}, which is no file or folder. {fix}, or write {_OPENMOJI}, "
            "or hf:NAME for a data set on the hub."
        )
    # A file's own link is kept: its name and its neighbours are those that the user sees.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def open_source(data: DataSettings) -> Source:
    """Open `data.source` with the reader that its name or its content calls for."""
    if data.source.startswith(PREFIX):
        return _with_choices(read_hub(data.source, data), data, "")
    if data.source == SHAPES:
        return _with_choices(read_shapes(), data, "")
    if data.source == SCENES:
        raise UserError(
            f"params.yaml: data.source is {SCENES}, which this family does not make. "
            f"Write {_OPENMOJI}, or name your own data."
        )
    path: Path | None
    if data.source.startswith(TORCHVISION):
        path = download_published(data.source)
    else:
        path = local_path(data.source)
    if path is None:
        return _with_choices(read_openmoji(), data, "")
    if data.image_folder and not Path(data.image_folder).expanduser().is_dir():
        raise UserError(
            f"params.yaml: data.image_folder is {data.image_folder}, which is not a folder. "
            "Correct it, or write null to look beside the table."
        )
    if re.search(r"idx\d-ubyte|^cifar-10.*\.gz$|^list_attr_celeba\.", path.name) and path.is_file():
        raise UserError(
            f"{path} is one file of a published set. Name the folder with all of them, "
            "after unpacking any tar."
        )
    if archives := archives_in(path, data):
        return read_unpacked(path, archives, data, lambda folder: _read_folder(folder, data))
    if path.is_dir():
        return _read_folder(path, data)
    # COCO keeps its tables in annotations/, and its images beside that.
    root = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    source = with_own_splits(read_file(path, root, data), root, path.parent, data)
    return _with_choices(source, data, root.name)


def _read_folder(path: Path, data: DataSettings) -> Source:
    is_left_to_us = data.format == "auto" and not (data.image_column or data.caption_column)
    if is_left_to_us and (reader := published_reader(path)) and not has_captions(path, data):
        return _with_choices(reader(data), data, path.name)
    source = with_own_splits(read_folder(path, data), path, path, data)
    files = [name_under(path, file) for file in walk(path)] if data.exclude else []
    return _with_choices(source, data, path.name, files)


def _with_choices(
    source: Source, data: DataSettings, top: str, files: Sequence[str] = ()
) -> Source:
    """Apply `data.exclude` and `data.captions`, which hold for every kind of source.

    `top` is the name of the source's own folder, and `files` are those in it.
    """
    is_excluded, reading = exclusion(data.exclude), list(source.reading)
    for pattern in [] if source.remote else data.exclude:
        names = chain(files, (row.name for row in source.rows()))
        if not any(map(exclusion([pattern.removeprefix("!")]), names)):
            reading.append(f"Warning: {pattern!r} in data.exclude matches nothing.")
    if data.captions != "auto":
        reading.append(f"Each picture's caption is its {data.captions.replace('_', ' ')}.")

    def rows() -> Iterator[Row]:
        for row in source.rows():
            if is_excluded(row.name):
                row = replace(row, image=Rejected(EXCLUDED), notes=())
            elif data.captions != "auto":
                row = replace(row, captions=(_caption_from_name(row.name, data.captions, top),))
                if "\ufffd" in row.captions[0]:
                    row = replace(row, image=Rejected("name that is not UTF-8"))
            yield row

    return replace(source, reading=reading, rows=rows)


def _caption_from_name(name: str, kind: Literal["file_name", "folder_name"], top: str) -> str:
    """Make a caption of an image's `file_name` or `folder_name`, as `kind` says."""
    if is_url(name):  # its password and its signature are no caption
        name = re.sub(r"\A.*?://[^/]*|[?#].*", "", redact_urls(name))
    match kind:
        case "file_name":  # a file manager numbers equal names: cat (2).png
            text = re.sub(r"\s*\(\d+\)\Z", "", PurePosixPath(name).stem)
        case "folder_name":  # kohya's trainers put a count of repeats first: 10_cat
            text = re.sub(r"\A\d+_", "", class_folder(name) or top)
        case _:
            assert_never(kind)
    return text.replace("_", " ")
