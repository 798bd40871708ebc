"""What every source of captioned images yields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MOST_IMAGE_BYTES = 2**29
MOST_CAPTION_CHARACTERS = 100_000
LABELLED_BY = "labelled_by"  # the column that `vlrepro caption` signs
UNLISTED = "in no caption table"  # such as COCO's test images
EXCLUDED = "left out by data.exclude"
STRAY = "in a tar, beside no picture"
UNWANTED = (UNLISTED, EXCLUDED, STRAY)  # such rows are listed, but count for no limit
HELD_OUT_COPY = {split: f"same image as in the {split} split" for split in ("valid", "test")}
WITHOUT_CAPTIONS = (
    "Put a .txt file beside each image, set data.captions to file_name or folder_name, "
    "or run `vlrepro caption`."
)


class Rejected(Exception):
    """A row that cannot be used. The message is a reason short enough to count rows by."""


class Url(str):
    """An image's address on the web, as opposed to its path."""

    __slots__ = ()


# A function is called only if its row is wanted.
ImageRef = Path | Url | bytes | Callable[[], bytes] | Rejected


@dataclass(frozen=True, slots=True)
class Row:
    """One image with its captions, before the image is read."""

    place: str  # where it is in the source
    name: str  # the image's path in the source, its URL, or whatever else the source calls it
    image: ImageRef
    captions: tuple[str, ...]
    split: str | None = None  # the source's own, if it has any
    notes: tuple[str, ...] = ()  # what the user should know of its reading, in sentences
    labelled_by: str = ""  # the model that wrote its captions, if one did

    @property
    def is_link(self) -> bool:
        """Return whether the name leads to the image, so that rows of one name share it."""
        return isinstance(self.image, Path | Url)


@dataclass(frozen=True)
class Source:
    """An opened `data.source`."""

    reading: Sequence[str]  # what was recognised, in sentences for the user
    rows: Callable[[], Iterator[Row]]  # from the start, at each call
    credit: str | None = None
    remote: bool = False  # too costly to go through twice, so it applies data.limit itself
