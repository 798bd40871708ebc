"""What a name says: whether it is an image's, a URL or litter, and which split it stands for."""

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


def is_image_name(name: str) -> bool:
    return bool(_IMAGE.search(name))


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_caption_number(name: str) -> str:
    """Flickr's token files write `name.jpg#0`."""
    return _CAPTION_NUMBER.sub("", name)


def looks_like_image(value: object) -> bool:
    if not isinstance(value, str):
        return False
    text = value.strip()
    return (is_url(text) and " " not in text) or is_image_name(without_caption_number(text))


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith("Zone.Identifier")


def comparable(name: str) -> str:
    """macOS decomposes the accents in file names, and Windows ignores their case."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", printable(name)).casefold()


def name_under(root: PurePath, path: PurePath) -> str:
    """A name that is the same wherever the source lies and whichever system saved it."""
    relative = str(path).removeprefix(f"{root}{os.sep}")
    if os.path.isabs(relative):  # noqa: PTH117
        relative = os.path.relpath(path, root)
    return unicodedata.normalize("NFC", printable(relative))


def split_of_folders(relative: PurePath) -> str | None:
    return next(filter(None, map(split_named, relative.parts)), None)


def split_of_file(relative: PurePath) -> str | None:
    """For tables and shards, such as `Flickr_8k.devImages.txt` or `test/00000.tar`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", relative.name)
    named = set(filter(None, map(split_named, words)))
    return named.pop() if len(named) == 1 else split_of_folders(relative.parent)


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


_NO_CLASS = re.compile("(image|img|picture|photo)s?|data", re.I)


def exclusion(patterns: Sequence[str]) -> Callable[[str], bool]:
    """As in a `.gitignore`, but in any case of letters."""
    try:
        spec = GitIgnoreSpec.from_lines(comparable(p).removeprefix("./") for p in patterns)
    except ValueError as error:
        raise UserError(f"params.yaml: data.exclude: {error}. Write it as in .gitignore.") from None
    return lambda name: bool(patterns) and spec.match_file(comparable(name))


def class_folder(name: str) -> str | None:
    """`cats` in `train/cats/images/tom.jpg`."""
    folders = [part for part in PurePosixPath(name).parent.parts if part.strip("./")]
    if split := next(filter(split_named, folders), None):
        folders.remove(split)
    return next((part for part in reversed(folders) if not _NO_CLASS.fullmatch(part)), None)
