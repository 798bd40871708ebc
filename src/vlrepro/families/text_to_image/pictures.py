"""Saves generated images without overwriting earlier ones."""

import re
import unicodedata
from pathlib import Path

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

    def add(self, image: Image.Image, prompt: str, seed: int) -> Path:
        letters = unicodedata.normalize("NFKD", prompt).encode("ascii", "ignore").decode().lower()
        name = "-".join([f"{self._next:05d}", *re.findall(r"[a-z0-9]+", letters)])[:64]
        path = self.folder / f"{name}.png"
        self._next += 1
        with path.open("xb") as file:
            image.save(file, "PNG")
        with self._table.open("a", encoding="utf-8") as table:
            table.write(json_lines([{"file_name": path.name, "prompt": prompt, "seed": seed}]))
        return path
