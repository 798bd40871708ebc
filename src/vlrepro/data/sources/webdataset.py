"""WebDataset tars, as img2dataset writes them: `KEY.jpg` with `KEY.txt` or `KEY.json`."""

import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath

from vlrepro.data.rows import MOST_IMAGE_BYTES, STRAY, Rejected, Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.names import is_image_name, is_litter, split_of_folders
from vlrepro.data.sources.sidecars import sidecar_kinds, with_sidecars
from vlrepro.data.sources.table import TableFile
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


def _images_in(parts: _Parts, data: DataSettings) -> list[str]:
    if data.image_column:
        return [extension for extension in parts if extension == data.image_column]
    return [extension for extension in parts if is_image_name(f".{extension}")]


def _sidecars(parts: _Parts, image: str, data: DataSettings) -> dict[str, bytes]:
    # In `photo.v2.jpg`, the dot belongs to the name.
    stem = "" if data.image_column else image[: image.rfind(".") + 1]
    images = _images_in(parts, data)
    return {
        extension.removeprefix(stem).removeprefix(image[len(stem) :] + "."): content
        for extension, content in parts.items()
        if extension.startswith(stem) and extension not in images and isinstance(content, bytes)
    }


def is_plain_tar(path: Path, data: DataSettings) -> bool:
    """Whether it has pictures, and none with a caption file beside it."""
    samples: dict[str, dict[str, bytes]] = defaultdict(dict)
    for key, extension, _ in _members(path):
        (parts := samples[key])[extension] = b""
        kinds = {
            kind for image in _images_in(parts, data) for kind in _sidecars(parts, image, data)
        }
        if kinds.intersection(sidecar_kinds(data)):
            return False
    return any(_images_in(parts, data) for parts in samples.values())


def read_webdataset(table: TableFile) -> Source:
    data, kinds = table.data, tuple(sidecar_kinds(table.data))

    @cache
    def without_images() -> dict[str, dict[str, bytes | Rejected]]:
        """Only for a tar in which a sample's parts lie apart, as `tar` itself leaves them."""
        samples: dict[str, dict[str, bytes | Rejected]] = defaultdict(dict)
        for key, extension, content in _members(table.path):
            samples[key][extension] = content if extension.endswith(kinds) else b""
        return samples

    def captioned(row: Row, parts: _Parts, image: str) -> Row:
        return with_sidecars(row, _sidecars(parts, image, data), data, is_shard=True)

    def rows() -> Iterator[Row]:
        for key, members in groupby(_members(table.path), lambda member: member[0]):
            parts = {extension: content for _, extension, content in members}
            split = table.split or split_of_folders(PurePosixPath(key).parent)
            images = _images_in(parts, data)
            if not images and not _images_in(without_images()[key], data):
                reason = "no image" if "txt" in parts else STRAY
                yield Row(f"{table.label}, {key}", key, Rejected(reason), (), split)
            for image in images:
                name = f"{key}.{image}"
                bare = Row(f"{table.label}, {name}", name, parts[image], (), split)
                row = captioned(bare, parts, image)
                yield row if row.captions else captioned(bare, without_images()[key], image)

    return Source(["WebDataset: each image with the .txt or .json next to it."], rows)
