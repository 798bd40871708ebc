"""What every family's trained model offers: in Python, on the command line and inside MLflow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

Row = Mapping[str, Any]
PlacedRows = Sequence[tuple[Row, str]]  # each with its place, for messages


class BasePredictor(ABC):
    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    def predict(
        self, rows: Iterable[Row], out: str | PathLike[str] | None = None
    ) -> list[dict[str, Any]]:
        """A result for each row. If `out` names a folder, images and figures are saved in it."""
        placed = [(row, f"row {number}") for number, row in enumerate(rows, start=1)]
        return list(self._results(placed, Path(), None if out is None else Path(out)))

    def _results_of_file(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """For the command line, which prints them as JSON."""
        return self._results(rows, beside, out)

    @abstractmethod
    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Paths in the rows start from `beside`."""
