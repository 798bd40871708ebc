"""The interface of every family's trained model, and the checks of the rows that it is given.

A family's `Predictor` is thin: it reads users' rows and shapes the results. The networks and their
settings are an inner model, `Predictor.inner`, which the family's stages and page use too.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from vlrepro.errors import UserError, say
from vlrepro.io.textfiles import is_damaged

if TYPE_CHECKING:
    from torch import nn

Row = Mapping[str, Any]
PlacedRows = Sequence[tuple[Row, str]]  # each with its place, for messages
_LONGEST_TEXT, _LONGEST_LIST = 100_000, 1_000_000  # in characters


def require_short(value: object, key: str, place: str) -> None:
    """Refuse a text, or a list of them, that is far beyond any model and slow even to tokenise."""
    left, total = [value], 0
    while left:
        if hasattr(item := left.pop(), "tolist"):  # MLflow gives a list as an array
            item = item.tolist()
        if isinstance(item, str) and len(item) > _LONGEST_TEXT:
            raise UserError(
                f'{place}: "{key}" has a text of {len(item):,} characters, and none may have more '
                f"than {_LONGEST_TEXT:,}. Shorten it."
            )
        if isinstance(item, str | list | tuple):
            total += len(item)
        if total > _LONGEST_LIST:
            raise UserError(
                f'{place}: "{key}" has more than {_LONGEST_LIST:,} characters. Shorten the list.'
            )
        if isinstance(item, list | tuple):
            left += item


def checked_text(value: object, key: str, place: str) -> str:
    """Return the value of a row's `key`, if it is Unicode text of a sane length."""
    if not isinstance(value, str):
        raise UserError(f'{place}: "{key}" must be text, as in {{"{key}": "red apple"}}.')
    require_short(value, key, place)
    if is_damaged(value):
        raise UserError(f"{place}: the {key} is not valid Unicode. Give it as UTF-8.")
    return value


def checked_seed(seed: Any, place: str) -> int:
    """Return a seed as an integer. A table may hold it as a float, such as 3.0."""
    is_whole = isinstance(seed, Real) and not isinstance(seed, bool) and seed % 1 == 0
    if not (is_whole and 0 <= seed < 2**63):
        raise UserError(f"{place}: the seed is {seed!r}. Use a whole number from 0 to 2^63 - 1.")
    return int(seed)


def _may_mean(given: str, key: str) -> bool:
    """Recognise a misspelling, such as `sede`, or another program's name: `guidance_scale`."""
    words, wanted = re.findall("[a-z0-9]+", given.lower()), key.split("_")
    if words[-1:] in (["id"], ["name"], ["label"]):
        return False
    is_near = SequenceMatcher(None, "_".join(words), key).ratio() >= 0.75
    return is_near or set(wanted) <= set(words) or words == wanted[-1:]


class BasePredictor(ABC):
    """What `vlrepro.load` returns, and what the command line and a logged model call.

    A subclass gives `_results`, and describes its rows by the class variables. Each row is checked
    against those before `_results` sees it.
    """

    _example_row: ClassVar[str] = '{"key": "value"}'  # for messages
    _row_keys: ClassVar[tuple[str, ...]] = ()  # if it names them, any other key is reported
    # Other programs' settings, which are refused. Each has our key for it, if there is one.
    _foreign_keys: ClassVar[Mapping[str, str | None]] = {}
    # The keys that may hold a file's content or an array, and so may be of any length.
    _content_keys: ClassVar[tuple[str, ...]] = (
        "image",
        "init_image",
        "mask",
        "video",
        "keypoints",
    )
    _usual_out: ClassVar[Path | None] = None  # for the command line, if results must be files

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    @property
    def row_keys(self) -> tuple[str, ...]:
        """The keys that it reads from a row, if its family names them."""
        return self._row_keys

    @cached_property
    def networks(self) -> dict[str, "nn.Module"]:
        """The `nn.Module`s that it predicts with, by name: trained ones, and frozen encoders."""
        from vlrepro.pipeline.networks import networks_in  # torch

        return networks_in(self, self._parts())

    def _parts(self) -> Mapping[str, object]:
        """Name what holds its networks. Unless a family says otherwise, its attributes do."""
        return vars(self)

    def predict(
        self, rows: Iterable[Row], out: str | PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """Return a result for each row. If `out` names a folder, save images and figures in it."""
        placed = [(row, f"row {number}") for number, row in enumerate(rows, start=1)]
        self._check_rows(placed)
        return list(self._results(placed, Path(), None if out is None else Path(out)))

    def predict_batches(
        self, batches: Iterable[PlacedRows], beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Yield a file's results, with one batch in memory. It goes over `batches` repeatedly."""
        self._check_rows(placed for batch in batches for placed in batch)
        for batch in islice(batches, 1, None):  # the first is checked next, by `_results`
            self._check_ahead(batch, beside)
        for batch in batches:
            yield from self._results(batch, beside, out or self._usual_out)

    def _check_rows(self, rows: Iterable[tuple[Row, str]]) -> None:
        """Check what is the same for every family: a row's type, keys and lengths of text."""
        texts = [key for key in self._row_keys if key not in self._content_keys]
        first_with_keys: dict[tuple[str, ...], tuple[Row, str]] = {}
        for row, place in rows:
            if not isinstance(row, Mapping):
                raise UserError(f"{place}: a row must be a mapping, such as {self._example_row}.")
            if self._row_keys:
                for key in filter(row.__contains__, texts):
                    require_short(row[key], key, place)
                first_with_keys.setdefault(tuple(row), (dict.fromkeys(row), place))
        self._name_unused_keys(list(first_with_keys.values()))

    def _name_unused_keys(self, rows: PlacedRows) -> None:
        """Refuse one that may mean a key which its row lacks. Rows often carry others, as ids."""
        unused: dict[str, str] = {}
        known = ", ".join(self._row_keys)
        for row, place in rows:
            absent = [key for key in self._row_keys if key not in row]
            for given in (str(key)[:80] for key in row if key not in self._row_keys):
                similar = (key for key in absent if _may_mean(given, key))
                if meant := self._foreign_keys.get(given.lower(), next(similar, None)):
                    raise UserError(
                        f"{place}: {given!r} is not a known key. Rename it {meant!r} if you mean "
                        "that, or else remove it."
                    )
                if given.lower() in self._foreign_keys:
                    raise UserError(
                        f"{place}: this model has no setting {given!r}. Give only {known}."
                    )
                unused.setdefault(given, place)
        for given, place in unused.items():
            say(f"Warning: {place}: the key {given!r} is not used. The model reads {known}.")

    def _check_ahead(self, rows: PlacedRows, beside: Path) -> None:  # noqa: B027
        """Refuse what `_results` would, for a family whose results take far longer than that."""

    @abstractmethod
    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Yield a result for each row. Paths in the rows start from `beside`."""
