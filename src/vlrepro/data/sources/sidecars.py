"""Sidecars: the files that share a picture's name and hold its captions.

They lie beside it in a folder, or in a WebDataset tar: `KEY.jpg` with `KEY.txt` or `KEY.json`.
"""

import json
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import assert_never

from vlrepro.data.rows import MOST_IMAGE_BYTES, STRAY, Rejected, Row, Source
from vlrepro.data.settings import DataSettings
from vlrepro.data.sources.columns import caption_key, captions_in
from vlrepro.data.sources.paths import is_image_name, is_litter, split_of_folders
from vlrepro.data.sources.tables import TableFile
from vlrepro.errors import UserError, first_line
from vlrepro.io.textfiles import decode_text

_TEXT_KINDS = ("txt", "caption", "text")
# A rule, a bracket, a heading or a label: lines that no list of captions has.
_STRUCTURE = re.compile(r'\s*([-=*_`{}\[\],]+|#+ .*|.*:\**|\*\*.*\*\*.*|\{?\s*"[^"]+"\s*:.*)\s*')

_Parts = Mapping[str, bytes | Rejected]  # by extension


def sidecar_kinds(data: DataSettings) -> list[str]:
    """Return the extensions of sidecars, which `data.caption_column` may add to."""
    chosen = [data.caption_column] if isinstance(data.caption_column, str) else []
    return list(dict.fromkeys([*_TEXT_KINDS, "json", *chosen]))


def with_sidecars(row: Row, files: Mapping[str, bytes], data: DataSettings, is_shard: bool) -> Row:
    """Return the row with the captions in `files`, which are by extension.

    In a shard, a file is one caption unless `data.caption_lines` says otherwise.
    """
    reader = _SidecarReader(row.place, files, data, is_shard)
    return replace(row, captions=tuple(reader.captions()), notes=(*row.notes, *reader.notes))


class _SidecarReader:
    """Reads one picture's captions, and notes what it passed over or had to decide."""

    def __init__(
        self, place: str, files: Mapping[str, bytes], data: DataSettings, is_shard: bool
    ) -> None:
        self.place, self.files, self.data, self.is_shard = place, files, data, is_shard
        self.notes: list[str] = []

    def _text(self, kind: str) -> str:
        return decode_text(self.files[kind], f"The .{kind} of {self.place}", self.data.encoding)

    def _lines(self, kind: str) -> list[str]:
        text, wanted = self._text(kind), self.data.caption_lines
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if len(lines) > 1 and wanted == "auto":
            if self.is_shard or any(map(_STRUCTURE.fullmatch, lines)):
                wanted, other, reading = "joined", "separate", "The lines are one caption"
            else:
                wanted, other, reading = "separate", "joined", "Each line is a caption"
            self.notes.append(f"{reading}. If that is wrong, set data.caption_lines to {other}.")
        match wanted:
            case "joined":
                return [text] if lines else []
            case "separate" | "auto":
                return lines
            case _:
                assert_never(wanted)

    def _json(self, column: str) -> list[str]:
        try:
            record = json.loads(self._text("json"), strict=False, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            self.notes.append("Its .json is not valid JSON.")
            return []
        if isinstance(record, dict):
            key = column if column not in ("", "json") else caption_key(record)
            found = f"gives its {key!r}" if key in record else "has no caption"
            if others := ", ".join(repr(name[:40]) for name in list(record)[:20] if name != key):
                self.notes.append(f"Its .json {found}. data.caption_column may name {others}.")
            record = record.get(key)
        return list(captions_in(record, self.place, self.data.encoding))

    def captions(self) -> list[str]:
        """Return the captions of `data.caption_column`, or of the text files, or of the JSON."""
        column, found = str(self.data.caption_column or ""), {}
        if column and column != "json" and column in self.files:
            found[column] = self._lines(column)
        elif column and "json" in self.files:
            found["json"] = self._json(column)
        # In a folder, the column may be meant for a table beside the text files.
        if not any(found.values()) and not (self.is_shard and column) and column not in _TEXT_KINDS:
            found |= {kind: self._lines(kind) for kind in _TEXT_KINDS if kind in self.files}
        wants_json = self.is_shard or self.data.needs_captions
        if not any(found.values()) and not column and "json" in self.files and wants_json:
            found["json"] = self._json(column)
        if len(used := [f".{kind}" for kind, lines in found.items() if lines]) > 1:
            self.notes.append(
                f"Its {' and '.join(used)} all give captions. For one alone, set "
                f"data.caption_column to its extension, such as {used[0][1:]}."
            )
        if unused := ", ".join(f".{kind}" for kind in self.files if kind not in found):
            self.notes.append(
                f"Its {unused} is not used. data.caption_column may name an extension, "
                "or a key in the JSON."
            )
        return list(dict.fromkeys(line for lines in found.values() for line in lines))


# WebDataset


def _members(path: Path) -> Iterator[tuple[str, str, bytes | Rejected]]:
    """Yield each file's key, extension and content. None is extracted, so no name can escape."""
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
    """Return the extensions of a sample's images."""
    if data.image_column:
        return [extension for extension in parts if extension == data.image_column]
    return [extension for extension in parts if is_image_name(f".{extension}")]


def _sidecars_of(parts: _Parts, image: str, data: DataSettings) -> dict[str, bytes]:
    """Return the sidecars of one of a sample's images, by extension."""
    # In `photo.v2.jpg`, the dot belongs to the name.
    stem = "" if data.image_column else image[: image.rfind(".") + 1]
    images = _images_in(parts, data)
    return {
        extension.removeprefix(stem).removeprefix(image[len(stem) :] + "."): content
        for extension, content in parts.items()
        if extension.startswith(stem) and extension not in images and isinstance(content, bytes)
    }


def is_plain_tar(path: Path, data: DataSettings) -> bool:
    """Return whether a tar has pictures, and none with a sidecar."""
    samples: dict[str, dict[str, bytes]] = defaultdict(dict)
    for key, extension, _ in _members(path):
        (parts := samples[key])[extension] = b""
        kinds = {
            kind for image in _images_in(parts, data) for kind in _sidecars_of(parts, image, data)
        }
        if kinds.intersection(sidecar_kinds(data)):
            return False
    return any(_images_in(parts, data) for parts in samples.values())


def read_webdataset(table: TableFile) -> Source:
    """Read a WebDataset tar as a stream."""
    data, kinds = table.data, tuple(sidecar_kinds(table.data))

    @cache
    def without_images() -> dict[str, dict[str, bytes | Rejected]]:
        """Gather every sample's sidecars, for a tar in which they lie apart from the image."""
        samples: dict[str, dict[str, bytes | Rejected]] = defaultdict(dict)
        for key, extension, content in _members(table.path):
            samples[key][extension] = content if extension.endswith(kinds) else b""
        return samples

    def captioned(row: Row, parts: _Parts, image: str) -> Row:
        return with_sidecars(row, _sidecars_of(parts, image, data), data, is_shard=True)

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
