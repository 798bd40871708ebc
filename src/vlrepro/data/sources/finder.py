"""Finds the files that a table names, also if it was written on another machine."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from vlrepro.data.rows import Rejected
from vlrepro.data.sources.names import (
    comparable,
    is_image_name,
    is_litter,
    name_under,
    split_of_folders,
    without_caption_number,
)

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S
)


def walk(
    folder: Path, litter: list[Path] | None = None, above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Files in name order, through links. `litter` gets hidden files and DVC projects."""
    real, litter = folder.resolve(), [] if litter is None else litter
    entries = sorted(os.scandir(folder), key=lambda entry: (comparable(entry.name), entry.name))
    if real in above or (above and {".dvc", "params.yaml"} <= {entry.name for entry in entries}):
        litter.append(folder)
        return
    for entry in entries:
        path = folder / entry.name
        if is_litter(entry.name):
            litter.append(path)
        else:
            yield from walk(path, litter, above | {real}) if entry.is_dir() else [path]


def is_image_file(path: Path) -> bool:
    """By its extension, or else by its first bytes."""
    if is_image_name(path.name):
        return True
    if path.suffix in (".txt", ".json") or not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_IMAGE_START.match(file.read(12)))


class Finder:
    """Searches `folder`, or all of `root` if that folder has no images, as `annotations/`."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self.root = folder, root

    def find(self, name: str, split: str | None) -> Path | Rejected:
        if name.lower().startswith("file://"):
            name = unquote(name[len("file://") :])
        name = name.replace("\\", "/")
        for spelling in dict.fromkeys([name, without_caption_number(name)]):
            path = os.path.normpath(os.path.join(self._folder, os.path.expanduser(spelling)))  # noqa: PTH111, PTH118
            if os.path.isfile(path):  # noqa: PTH113  (pathlib's raises on a name that is too long)
                return Path(path)
        found = self._search(without_caption_number(name))
        if split and self._names_repeat:  # or a missing train/1.jpg would become test/1.jpg
            found = [path for path in found if self._split(path) in (split, None)]
            found = [path for path in found if self._split(path)] or found
        if not all(filecmp.cmp(found[0], other, shallow=False) for other in found[1:]):
            return Rejected("several images have this name")
        return found[0] if found else Rejected("missing image")

    def _split(self, path: Path) -> str | None:
        return split_of_folders(Path(name_under(self.root, path)).parent)

    @cached_property
    def _images(self) -> tuple[dict[str, list[tuple[Path, list[str]]]], set[str]]:
        """Each image with its folders, by name with and without extension; all folders' names."""
        by_name, all_folders = defaultdict(list), set()
        for top in dict.fromkeys([self._folder, self.root]):
            for path in filter(is_image_file, walk(top)):
                folders = comparable(name_under(top, path)).split("/")[:-1]
                all_folders.update(folders)
                for name in {path.name, path.stem}:
                    by_name[comparable(name)].append((path, folders))
            if by_name:
                break
        return by_name, all_folders

    @cached_property
    def _names_repeat(self) -> bool:
        """If not, a row may name an image of any folder, as Karpathy's splits of COCO do."""
        alike = (images for images in self._images[0].values() if len(images) > 1)
        return any(len({self._split(path) for path, _ in images}) > 1 for images in alike)

    def _search(self, name: str) -> list[Path]:
        """One path must end in the other, so that `cats/1.jpg` never stands for `dogs/1.jpg`."""
        *wanted, last = [part for part in comparable(name).split("/") if part.strip(".")] or [""]
        by_name, all_folders = self._images
        found = {}
        for path, folders in by_name.get(last, []):
            if _ends_with(folders, wanted):
                found[path] = len(wanted)
            elif _ends_with(wanted, folders):
                parent = wanted[-len(folders) - 1]
                if parent not in all_folders or parent == comparable(self._folder.name):
                    found[path] = len(folders)
        return [path for path, shared in found.items() if shared == max(found.values())]


def _ends_with(long: Sequence[str], short: Sequence[str]) -> bool:
    return len(short) <= len(long) and long[len(long) - len(short) :] == short
