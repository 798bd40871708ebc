"""WebDataset tars, as img2dataset writes them: `KEY.jpg` with `KEY.txt` or `KEY.json`."""

import json
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath

from vlrepro.data.rows import MOST_IMAGE_BYTES, ImageRef, Rejected, Row, Source
from vlrepro.data.sources.names import is_image_name, is_litter, split_of_folders
from vlrepro.data.sources.table import TableFile, captions_in
from vlrepro.errors import UserError, first_line

_Parts = Mapping[str, bytes | Rejected]  # by extension


def _members(path: Path) -> Iterator[tuple[str, str, bytes | Rejected]]:
    """Key, extension and content. Nothing is extracted, so no name can lead anywhere."""
    try:
        with tarfile.open(path, "r|*") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
                name = PurePosixPath(member.name)
                if not member.isfile() or any(map(is_litter, name.parts)):
                    continue
                file = tar.extractfile(member) if member.size <= MOST_IMAGE_BYTES else None
                stem, _, extension = name.name.partition(".")
                content = file.read() if file else Rejected("file too large")
                yield str(name.parent / stem), extension, content
            # tarfile takes a file that stops between two members for a whole one.
            if len(tar.fileobj.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its end is missing")
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(
            f"{path} is not a whole tar file ({first_line(error)}). Copy it again, or remove it."
        ) from None


def _captions(parts: _Parts, stem: str, column: object) -> tuple[str, ...]:
    """`data.caption_column` is an extension, or a key in the JSON part."""
    for extension in [str(column)] if column else ["txt", "caption", "text"]:
        if isinstance(content := parts.get(stem + extension), bytes):
            return (content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n"),)
    content = parts.get(stem + "json")
    try:
        record = json.loads(content) if isinstance(content, bytes) else None
    except (ValueError, RecursionError):
        return ()
    return tuple(captions_in(record.get(column) if column and isinstance(record, dict) else record))


def read_webdataset(table: TableFile) -> Source:
    data = table.data

    @cache
    def without_images() -> dict[str, dict[str, bytes | Rejected]]:
        """Only for a tar in which a sample's parts lie apart, as `tar` itself leaves them."""
        samples: dict[str, dict[str, bytes | Rejected]] = defaultdict(dict)
        for key, extension, content in _members(table.path):
            is_text = re.search(r"(txt|text|caption|json)\Z", extension)
            samples[key][extension] = content if is_text else b""
        return samples

    def images_in(parts: _Parts) -> list[str]:
        if data.image_column:
            return [extension for extension in parts if extension == data.image_column]
        return [extension for extension in parts if is_image_name(f".{extension}")]

    def rows() -> Iterator[Row]:
        for key, members in groupby(_members(table.path), lambda member: member[0]):
            parts = {extension: content for _, extension, content in members}
            split = table.split or split_of_folders(PurePosixPath(key).parent)
            images = images_in(parts)
            if not images and "txt" in parts and not images_in(without_images()[key]):
                yield Row(f"{table.label}, {key}", key, Rejected("no image"), (), split)
            for extension in images:
                # In `photo.v2.jpg`, the dot belongs to the name.
                stem = "" if data.image_column else extension[: extension.rfind(".") + 1]
                name = f"{key}.{extension}"
                image: ImageRef = parts[extension]
                captions = _captions(parts, stem, data.caption_column)
                captions = captions or _captions(without_images()[key], stem, data.caption_column)
                yield Row(f"{table.label}, {name}", name, image, captions, split)

    return Source(["WebDataset: each image with the .txt or .json next to it."], rows)
