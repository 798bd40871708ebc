"""What every family's trained model offers: in Python, on the command line and inside MLflow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

from vlrepro.errors import say, suggest

Row = Mapping[str, Any]
PlacedRows = Sequence[tuple[Row, str]]  # each with its place, for messages


class BasePredictor(ABC):
    _row_keys: ClassVar[tuple[str, ...]] = ()  # if it names them, any other key is reported

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    def predict(
        self, rows: Iterable[Row], out: str | PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """A result for each row. If `out` names a folder, images and figures are saved in it."""
        placed = [(row, f"row {number}") for number, row in enumerate(rows, start=1)]
        self._name_unused_keys(placed)
        return list(self._results(placed, Path(), None if out is None else Path(out)))

    def _name_unused_keys(self, rows: PlacedRows) -> None:
        """Each once. It is no error, since rows often carry an id or a label."""
        unused: dict[str, tuple[Row, str]] = {}
        for row, place in rows if self._row_keys else []:
            for key in row if isinstance(row, Mapping) else []:
                if key not in self._row_keys:
                    unused.setdefault(str(key), (row, place))
        for key, (row, place) in unused.items():
            hint = suggest(key, [k for k in self._row_keys if k not in row] or self._row_keys)
            say(f"Warning: {place}: the key {key[:80]!r} is not used. {hint}")

    def _results_of_file(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """For the command line, which prints them as JSON."""
        self._name_unused_keys(rows)
        return self._results(rows, beside, out)

    @abstractmethod
    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Paths in the rows start from `beside`."""
