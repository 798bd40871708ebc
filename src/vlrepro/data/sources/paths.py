"""The paths in a source: what a name says, and how to find the file that a table names."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from pathspec import GitIgnoreSpec

from vlrepro.data.records import split_named
from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError
from vlrepro.io.textfiles import printable

# With some that cannot be decoded, so that they are reported and not passed over.
_IMAGE = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe|jpe?g|jxl|png|svg|tiff?|webp)\Z", re.I)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:image/", re.I)
_CAPTION_NUMBER = re.compile(r"#\d+\Z")
_LITTER = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S
)

_NO_CLASS = re.compile("(image|img|picture|photo)s?|data", re.I)


# What a name says


def is_image_name(name: str) -> bool:
    return bool(_IMAGE.search(name))


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_caption_number(name: str) -> str:
    """Return the name without a `#0` at its end, as Flickr's token files write it."""
    return _CAPTION_NUMBER.sub("", name)


def looks_like_image(value: object) -> bool:
    """Return whether a cell holds a URL, or a name with an image's extension."""
    if not isinstance(value, str):
        return False
    text = value.strip()
    return (is_url(text) and " " not in text) or is_image_name(without_caption_number(text))


def is_litter(name: str) -> bool:
    """Return whether a file or folder is hidden, or was left by the operating system."""
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith("Zone.Identifier")


def comparable(name: str) -> str:
    """Return a name in a form that is equal wherever it was saved.

    macOS decomposes the accents in file names, and Windows ignores their case.
    """
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", printable(name)).casefold()


def name_under(root: PurePath, path: PurePath) -> str:
    """Return the path from `root`, spelt the same whichever system saved the file."""
    relative = str(path).removeprefix(f"{root}{os.sep}")
    if os.path.isabs(relative):  # noqa: PTH117
        relative = os.path.relpath(path, root)
    return unicodedata.normalize("NFC", printable(relative))


def split_of_folders(relative: PurePath) -> str | None:
    """Return the split of the first folder that names one."""
    return next(filter(None, map(split_named, relative.parts)), None)


def split_of_file(relative: PurePath) -> str | None:
    """Return the split of a table or shard, as in `Flickr_8k.devImages.txt` or `test/0.tar`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", relative.name)
    named = set(filter(None, map(split_named, words)))
    return named.pop() if len(named) == 1 else split_of_folders(relative.parent)


def class_folder(name: str) -> str | None:
    """Return the folder that names an image's class: `cats` in `train/cats/images/tom.jpg`."""
    folders = [part for part in PurePosixPath(name).parent.parts if part.strip("./")]
    if split := next(filter(split_named, folders), None):
        folders.remove(split)
    return next((part for part in reversed(folders) if not _NO_CLASS.fullmatch(part)), None)


def exclusion(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of names against patterns as in a `.gitignore`, in any case of letters."""
    try:
        spec = GitIgnoreSpec.from_lines(comparable(p).removeprefix("./") for p in patterns)
    except ValueError as error:
        raise UserError(f"params.yaml: data.exclude: {error}. Write it as in .gitignore.") from None
    return lambda name: bool(patterns) and spec.match_file(comparable(name))


# Finding files


def walk(
    folder: Path, litter: list[Path] | None = None, above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Yield the files under a folder in name order, following links.

    Hidden files, DVC projects and loops of links are appended to `litter` instead.
    """
    real, litter = folder.resolve(), [] if litter is None else litter
    entries = sorted(os.scandir(folder), key=lambda entry: (comparable(entry.name), entry.name))
    if real in above or (above and {".dvc", "params.yaml"} <= {entry.name for entry in entries}):
        litter.append(folder)
        return
    for entry in entries:
        path = folder / entry.name
        if is_litter(entry.name):
            litter.append(path)
        elif entry.is_dir():
            yield from walk(path, litter, above | {real})
        else:
            yield path


def is_image_file(path: Path) -> bool:
    """Return whether a file is an image, by its extension or else by its first bytes."""
    if is_image_name(path.name):
        return True
    if path.suffix in (".txt", ".json") or not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_IMAGE_START.match(file.read(12)))


class Finder:
    """Finds the images that a table names, also if it was written on another machine.

    It searches `folder`, or all of `root` if that folder has no images, as COCO's `annotations/`.
    """

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder, self.root = folder, root

    def find(self, name: str, split: str | None) -> Path | Rejected:
        """Return the file of that path, or else the only one whose path ends like it."""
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
        """Return each image with its folders, by name and by stem, and all folders' names."""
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
        """Return whether images of different splits share a name.

        If none do, a row may name an image of any folder, as Karpathy's splits of COCO do.
        """
        alike = (images for images in self._images[0].values() if len(images) > 1)
        return any(len({self._split(path) for path, _ in images}) > 1 for images in alike)

    def _search(self, name: str) -> list[Path]:
        """Return the images that share the longest end of their path with `name`.

        One path must end in the other, so that `cats/1.jpg` never stands for `dogs/1.jpg`.
        """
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
