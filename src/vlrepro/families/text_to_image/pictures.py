"""Saves generated images without overwriting earlier ones."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.errors import UserError
from vlrepro.io.files import json_lines
from vlrepro.io.textfiles import read_json_lines


class PictureFolder:
    """Numbered PNGs, listed in `metadata.jsonl`. Numbering continues after what is there."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._table = folder, folder / "metadata.jsonl"
        if self._table.exists() and any(
            "seed" not in row for _, row in read_json_lines(self._table)
        ):
            raise UserError(
                f"{self._table} lists something other than samples. Name another folder."
            )
        numbers = (re.match(r"\d+", path.name) for path in folder.glob("*.png"))
        self._next = max((int(number[0]) + 1 for number in numbers if number), default=0)

    def add(self, image: Image.Image, recipe: Mapping[str, Any]) -> Path:
        """Pictures in the `recipe` are kept too, since the user's own may change or be no file."""
        plain = unicodedata.normalize("NFKD", recipe["prompt"])
        letters = plain.encode("ascii", "ignore").decode().lower()
        name = "-".join([f"{self._next:05d}", *re.findall(r"[a-z0-9]+", letters)])[:64]
        path = self.folder / f"{name}.png"
        self._next += 1
        with path.open("xb") as file:
            image.save(file, "PNG")
        kept = {key: self._keep(v) for key, v in recipe.items() if isinstance(v, Image.Image)}
        with self._table.open("a", encoding="utf-8") as table:
            table.write(json_lines([{"file_name": path.name, **recipe, **kept}]))
        return path

    def _keep(self, image: Image.Image) -> str:
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        (self.folder / "inputs").mkdir(exist_ok=True)
        image.save(self.folder / (name := f"inputs/{digest[:16]}.png"))
        return name
