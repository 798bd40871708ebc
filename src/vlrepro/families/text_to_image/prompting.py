"""A trained model as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.errors import say
from vlrepro.families.text_to_image.pictures import PictureFolder
from vlrepro.families.text_to_image.pipeline import PromptPipeline
from vlrepro.families.text_to_image.requests import (
    FOREIGN_OPTIONS,
    OPTIONS,
    repeated_requests,
    request_of_row,
)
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
    _pipeline: PromptPipeline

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
        """`count` images of each prompt, in prompt order, with the seeds `seed`, `seed + 1`, ...

        `steps` and `guidance`, the weight of classifier-free guidance (CFG), take one number, or
        one per U-Net. Only a latent model draws other sizes than its own. Whatever is left out is
        as it was when the model was scored.

        A guidance above 1 steers away from `negative`. `init_image` is redrawn with a `strength`
        from 0 to 1, and only where `mask` is white. Each is a path, a PIL image, or a file's bytes
        or base64.
        """
        texts = [prompts] if isinstance(prompts, str) else prompts
        placed = [(text, f"prompt {number}") for number, text in enumerate(texts, start=1)]
        options = {
            "negative": negative,
            "init_image": init_image,
            "strength": strength,
            "mask": mask,
        }
        samples = self._pipeline.sample(
            repeated_requests(placed, seed, count, **options),
            steps=steps,
            guidance=guidance,
            sampler=sampler,
            width=width,
            height=height,
        )
        return [sample.image for sample in samples]

    def _check_ahead(self, rows: PlacedRows, beside: Path) -> None:
        self._pipeline.check([request_of_row(row, beside, place) for row, place in rows])

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        requests = [request_of_row(row, beside, place) for row, place in rows]
        samples, label = self._pipeline.sample(requests), self._pipeline.label
        if other := next((at for row, at in rows if row.get("model") not in (None, label)), None):
            say(f"Warning: {other} names another model than {label}, so may come out otherwise.")
        folder = PictureFolder(out.resolve()) if out else None
        for one, sample in zip(requests, samples, strict=True):
            image = str(folder.add(sample.image, sample.recipe)) if folder else sample.image
            yield {"prompt": one.prompt, "seed": one.seed, "image": image}
