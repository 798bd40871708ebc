"""Saves generated images without overwriting earlier ones."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.errors import UserError
from vlrepro.io.files import atomic_write
from vlrepro.io.textfiles import read_json_lines
from vlrepro.io.transactions import adding_rows


class PictureFolder:
    """Numbered PNGs, listed in `metadata.jsonl`. Numbering continues after what is there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._table = folder, folder / "metadata.jsonl"
        with adding_rows(self._table, "seed"):
            if any("seed" not in row for _, row in read_json_lines(self._table)):
                raise UserError(
                    f"{self._table} lists something other than samples. Name another folder."
                )
        self._next, self._table_size = 0, -1

    def add(self, image: Image.Image, recipe: Mapping[str, Any]) -> Path:
        """Pictures in the `recipe` are kept too, since the user's own may change or be no file."""
        plain = unicodedata.normalize("NFKD", recipe["prompt"])
        words = re.findall(r"[a-z0-9]+", plain.encode("ascii", "ignore").decode().lower())
        with adding_rows(self._table, "seed") as add_rows:
            name = "-".join([f"{self._take_number():05d}", *words])[:64]
            kept = {key: self._keep(v) for key, v in recipe.items() if isinstance(v, Image.Image)}
            _save(image, path := self.folder / f"{name}.png")
            try:
                add_rows([{"file_name": path.name, **recipe, **kept}])
            except OSError:
                path.unlink()
                raise
            self._table_size = self._table.stat().st_size
        return path

    def _take_number(self) -> int:
        if self._table.stat().st_size != self._table_size:  # at first, and after another run's turn
            numbers = (re.match(r"\d+", path.name) for path in self.folder.glob("*.png"))
            self._next = max((int(number[0]) + 1 for number in numbers if number), default=0)
        self._next += 1
        return self._next - 1

    def _keep(self, image: Image.Image) -> str:
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        _save(image, self.folder / (name := f"inputs/{digest[:16]}.png"))
        return name


def _save(image: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        image.save(file, "PNG")
