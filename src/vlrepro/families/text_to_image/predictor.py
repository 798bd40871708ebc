"""A trained model as users meet it: in Python, on the command line and inside MLflow."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.errors import UserError, say
from vlrepro.families.text_to_image.model import TextToImageModel
from vlrepro.families.text_to_image.requests import (
    FOREIGN_OPTIONS,
    OPTIONS,
    repeated_requests,
    request_of_row,
)
from vlrepro.io.files import atomic_write
from vlrepro.io.textfiles import read_json_lines
from vlrepro.io.transactions import adding_rows
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows


class PromptPredictor(BasePredictor):
    """What `vlrepro.load` returns for a text-to-image model.

    For each row with a `prompt` and an optional `seed`, `predict` gives those two and an `image`: a
    PIL image or, if `out` names a folder, the path of a PNG in it. A row may also have the options
    of `generate`, from `steps` to `mask`. A line of that folder's `metadata.jsonl` is such a row.
    """

    _example_row = '{"prompt": "red apple"}'
    _row_keys = "prompt", "seed", *OPTIONS, "file_name", "model"
    _foreign_keys = FOREIGN_OPTIONS
    _usual_out = Path("predictions")
    inner: TextToImageModel[Any]

    def generate(
        self,
        prompts: str | Iterable[str],
        *,
        seed: int = 0,
        count: int = 1,
        steps: int | Sequence[int] | None = None,
        guidance: float | Sequence[float] | None = None,
        sampler: str | None = None,
        width: int | None = None,
        height: int | None = None,
        negative: str | None = None,
        init_image: Any = None,
        strength: float | None = None,
        mask: Any = None,
    ) -> list[Image.Image]:
        """Sample `count` images of each prompt, in order, with the seeds `seed`, `seed + 1`, ...

        `steps` and `guidance`, the weight of classifier-free guidance (CFG), take one number, or
        one per U-Net. Only a latent model takes another `width` or `height`. Whatever is left out
        is as it was when the model was scored.

        A guidance above 1 steers away from `negative`. `init_image` is changed with a `strength`
        from 0 to 1, and only where `mask` is white. Each is a path, a PIL image, or a file's bytes
        or base64.
        """
        texts = [prompts] if isinstance(prompts, str) else prompts
        placed = [(text, f"prompt {number}") for number, text in enumerate(texts, start=1)]
        requests = repeated_requests(
            placed,
            seed,
            count,
            negative=negative,
            init_image=init_image,
            strength=strength,
            mask=mask,
        )
        samples = self.inner.sample(
            requests, steps=steps, guidance=guidance, sampler=sampler, width=width, height=height
        )
        return [sample.image for sample in samples]

    def _check_ahead(self, rows: PlacedRows, beside: Path) -> None:
        self.inner.check([request_of_row(row, beside, place) for row, place in rows])

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        requests = [request_of_row(row, beside, place) for row, place in rows]
        samples = self.inner.sample(requests)
        self._warn_of_another_model(rows)
        folder = SampleFolder(out.resolve()) if out else None
        for request, sample in zip(requests, samples, strict=True):
            image = str(folder.add(sample.image, sample.recipe)) if folder else sample.image
            yield {"prompt": request.prompt, "seed": request.seed, "image": image}

    def _warn_of_another_model(self, rows: PlacedRows) -> None:
        label = self.inner.label
        for row, place in rows:
            if row.get("model") not in (None, label):
                say(
                    f"Warning: {place} names another model than {label}, so may come out otherwise."
                )
                return


class SampleFolder:
    """Numbered PNGs, with their recipes in `metadata.jsonl`. No earlier sample is overwritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._table = folder / "metadata.jsonl"
        with adding_rows(self._table, "seed"):
            if any("seed" not in row for _, row in read_json_lines(self._table)):
                raise UserError(
                    f"{self._table} lists something other than samples. Name another folder."
                )
        self._next_number = 0
        self._table_size: int | None = None  # as this object last left it

    def add(self, image: Image.Image, recipe: Mapping[str, Any]) -> Path:
        """Save a sample under its number and its prompt's words, and return its path."""
        plain = unicodedata.normalize("NFKD", recipe["prompt"]).encode("ascii", "ignore").decode()
        words = re.findall(r"[a-z0-9]+", plain.lower())
        with adding_rows(self._table, "seed") as add_rows:
            name = "-".join([f"{self._take_number():05d}", *words])[:64]
            inputs = {
                key: self._save_input(value)
                for key, value in recipe.items()
                if isinstance(value, Image.Image)
            }
            path = self.folder / f"{name}.png"
            _save_png(image, path)
            try:
                add_rows([{"file_name": path.name, **recipe, **inputs}])
            except OSError:
                path.unlink()
                raise
            self._table_size = self._table.stat().st_size
        return path

    def _take_number(self) -> int:
        if self._table.stat().st_size != self._table_size:  # at first, and after another run's turn
            numbers = (re.match(r"\d+", path.name) for path in self.folder.glob("*.png"))
            self._next_number = max((int(found[0]) + 1 for found in numbers if found), default=0)
        self._next_number += 1
        return self._next_number - 1

    def _save_input(self, image: Image.Image) -> str:
        """Keep a copy of an edit's image or mask, since the user's own may change or be no file."""
        digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        name = f"inputs/{digest[:16]}.png"
        _save_png(image, self.folder / name)
        return name


def _save_png(image: Image.Image, path: Path) -> None:
    with atomic_write(path) as file:
        image.save(file, "PNG")
