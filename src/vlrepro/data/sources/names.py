"""What a name says: whether it is an image's, a URL or litter, and which split it stands for."""

import os
import re
import unicodedata
from pathlib import PurePath

from vlrepro.io.textfiles import printable

# With some that cannot be decoded, so that they are reported and not passed over.
_IMAGE = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe|jpe?g|jxl|png|svg|tiff?|webp)\Z", re.I)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://|data:image/", re.I)
_CAPTION_NUMBER = re.compile(r"#\d+\Z")
_LITTER = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
_SPLITS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "eval", "evaluation"], "valid"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}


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


def split_named(word: str) -> str | None:
    """For a folder or a cell, such as `val2017`. `train station` is none."""
    return _SPLITS.get(word.strip().lower().rstrip("0123456789_-"))


def split_of_folders(relative: PurePath) -> str | None:
    return next(filter(None, map(split_named, relative.parts)), None)


def split_of_file(relative: PurePath) -> str | None:
    """For tables and shards, such as `Flickr_8k.devImages.txt` or `test/00000.tar`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", relative.name)
    named = set(filter(None, map(split_named, words)))
    return named.pop() if len(named) == 1 else split_of_folders(relative.parent)
