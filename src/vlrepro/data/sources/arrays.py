"""Published sets that come as arrays of pixels: MNIST's IDX files, and CIFAR-10's batches."""

import gzip
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from vlrepro.data.images import compress
from vlrepro.data.rows import Row, Source
from vlrepro.data.sources.names import is_litter, split_of_file
from vlrepro.errors import UserError
from vlrepro.io.pickles import read_pickle

IDX_FILE = r"(.*?)[-_.]?(images|labels)[-_.]idx\d-ubyte(\.gz)?"
_AGAIN = "Download or copy it again."
_CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
_CIFAR_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class _Part:
    name: str
    split: str | None
    images: np.ndarray  # (N, H, W) or (N, H, W, 3)
    labels: Sequence[str] | None


def _file_of(pixels: np.ndarray) -> bytes:
    return compress(Image.fromarray(pixels), "png")


def _source(kind: str, parts: Sequence[_Part], credit: str | None) -> Source:
    def rows() -> Iterator[Row]:
        for part in parts:
            for number, pixels in enumerate(part.images):
                name, labels = f"{part.name}#{number}", part.labels
                captions = (labels[number],) if labels else ()
                yield Row(name, name, partial(_file_of, pixels), captions, part.split)

    counts = ", ".join(f"{len(part.images)} in {part.name}" for part in parts)
    classes = "Each image's class is its caption." if parts[0].labels else "There are no labels."
    return Source([f"{kind}: {counts}. {classes}"], rows, credit)


def files_named(folder: Path, pattern: str) -> list[Path]:
    """In the folder, or where an archive or torchvision leaves them under it."""
    levels = [folder, *sorted(folder.glob("*/")), *sorted(folder.glob("*/raw/"))]
    return [
        level / name
        for level in levels
        if level.is_dir() and not any(map(is_litter, level.relative_to(folder).parts))
        for name in sorted(path.name for path in level.iterdir())
        if re.fullmatch(pattern, name) and not is_litter(name) and (level / name).is_file()
    ]


def _several(folder: Path, paths: Iterable[Path]) -> UserError:
    names = ", ".join(str(path.relative_to(folder)) for path in paths)
    return UserError(
        f"{folder} holds several sets: {names}. Name a folder that holds only one of them."
    )


def only_folder(folder: Path, files: Sequence[Path]) -> Path:
    """The one that all the files are in."""
    if len(places := {file.parent: file for file in files}) > 1:
        raise _several(folder, places.values())
    return files[0].parent


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{path} is a damaged or truncated gzip file. {_AGAIN}") from None
    start = 4 + 4 * dimensions
    if len(content) < start or content[:4] != bytes([0, 0, 8, dimensions]):
        raise UserError(
            f"{path} does not start as an IDX file of bytes in {dimensions} dimensions. {_AGAIN}"
        )
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    found, wanted = len(content) - start, math.prod(shape)
    if found != wanted or not wanted:
        state = "is truncated" if found < wanted else "is damaged"
        raise UserError(
            f"{path} {state}: its header promises {' × '.join(map(str, shape))} bytes, "
            f"and {found} follow. {_AGAIN}"
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _idx_part(name: str, split: str | None, images: Path, labels: Path | None) -> _Part:
    pixels, names = read_idx(images, 3), None
    if images.name.startswith("emnist"):  # it stores its images column by column
        pixels = pixels.transpose(0, 2, 1)
    if labels:
        names = list(map(str, read_idx(labels, 1).tolist()))
        if len(names) != len(pixels):
            raise UserError(
                f"{labels} has {len(names)} labels for the {len(pixels)} images of "
                f"{images.name}. Use the two files of one set."
            )
    return _Part(name, split, pixels, names)


def read_idx_files(folder: Path, files: Sequence[Path]) -> Source:
    found: dict[str, dict[Path, Path]] = {"images": {}, "labels": {}}  # by folder and stem
    for file in files:  # in name order, so that a file wins over its own .gz
        stem, kind, _ = re.findall(IDX_FILE, file.name)[0]
        found[kind].setdefault(file.parent.relative_to(folder) / (stem or "images"), file)
    images, labels = found.values()
    splits = {key: "test" if "t10k" in key.name else split_of_file(key) for key in images}
    if len(set(splits.values())) < len(splits):
        raise _several(folder, images.values())
    if labels and (alone := sorted(images.keys() ^ labels.keys())):
        lacking = "labels" if alone[0] in images else "images"
        raise UserError(
            f"{(images | labels)[alone[0]]} has no file of {lacking} beside it. "
            "Download or copy that too."
        )
    parts = [
        _idx_part(key.as_posix(), split, images[key], labels.get(key))
        for key, split in sorted(splits.items(), key=lambda item: item[1] != "train")
    ]
    return _source("IDX files", parts, None)


def _cifar_batch(path: Path) -> _Part:
    pixels: object
    if path.suffix == ".bin":
        values = np.fromfile(path, np.uint8)
        if len(values) % (1 + _CIFAR_BYTES) or not len(values):
            raise UserError(f"{path} is truncated: it ends inside an image. {_AGAIN}")
        records = values.reshape(-1, 1 + _CIFAR_BYTES)
        pixels, labels = records[:, 1:], records[:, 0].tolist()
    else:
        batch = read_pickle(path)
        batch = batch if isinstance(batch, dict) else {}
        pixels, labels = (batch.get(key, batch.get(key.encode())) for key in ("data", "labels"))
    if not (
        isinstance(pixels, np.ndarray)
        and isinstance(labels, list)
        and (pixels.dtype, pixels.shape) == (np.uint8, (len(labels), _CIFAR_BYTES))
        and all(type(label) is int and 0 <= label < 10 for label in labels)
    ):
        raise UserError(f"{path} is not a batch of CIFAR-10's images and labels. {_AGAIN}")
    images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    split = "test" if path.stem == "test_batch" else "train"
    return _Part(path.stem, split, images, [_CIFAR_CLASSES[label] for label in labels])


def read_cifar(folder: Path) -> Source:
    suffix = ".bin" if any(folder.glob("data_batch_[1-5].bin")) else ""
    paths = [folder / (name + suffix) for name in _CIFAR_BATCHES]
    if missing := [path for path in paths if not path.is_file()]:
        raise UserError(f"{missing[0]} is missing. Unpack CIFAR-10's archive again.")
    credit = "CIFAR-10: Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."
    return _source("CIFAR-10", list(map(_cifar_batch, paths)), credit)
