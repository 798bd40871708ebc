"""What every source of captioned images yields."""

from collections.abc import Callable
from dataclasses import dataclass


class Rejected(Exception):
    """A row that cannot be used. The message is a reason short enough to count rows by."""


@dataclass(frozen=True)
class SourceRow:
    place: str  # where it is in the source, for messages
    captions: tuple[str, ...]
    read: Callable[[], bytes]  # the image file, fetched only if the row is wanted
    split: str | None = None  # the source's own, if it has any
