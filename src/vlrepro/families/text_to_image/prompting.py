"""A trained model as users meet it: in Python, on the command line and inside MLflow."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.config.schema import MOST_IMAGES, SettingError
from vlrepro.data.text_encoder import TextEncoder
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.pictures import PictureFolder
from vlrepro.io.textfiles import is_damaged
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

CHANGEABLE = "steps", "guidance", "sampler", "width", "height"  # by a request


@dataclass(frozen=True)
class Request:
    """One image to sample. `place` says where the user asked for it."""

    prompt: str
    seed: int
    place: str
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the sampling settings


def checked_request(prompt: object, seed: Any, place: str) -> Request:
    if not isinstance(prompt, str):
        raise UserError(f'{place}: "prompt" must be text, as in {{"prompt": "red apple"}}.')
    if is_damaged(prompt):
        raise UserError(f"{place}: the prompt is not valid Unicode. Give it as UTF-8.")
    whole = isinstance(seed, Real) and not isinstance(seed, bool) and seed % 1 == 0
    if not (whole and 0 <= seed < 2**63):
        raise UserError(f"{place}: the seed is {seed!r}. Use a whole number from 0 to 2^63 - 1.")
    return Request(prompt, int(seed), place)


class PromptPipeline(ABC):
    """Samples requests one at a time: kernels round differently for each size of batch."""

    encoder: TextEncoder
    sampling: Any

    @abstractmethod
    def __init__(self, folder: Path) -> None: ...

    def sample(self, requests: Sequence[Request], **changes: Any) -> Iterator[list[Image.Image]]:
        """Each request's image at every level. All is checked before anything is sampled."""
        shared = self._changed(self.sampling, changes, "sampling")
        each = [self._changed(shared, one.changes, one.place) for one in requests]
        self.encoder.check_prompts((one.prompt, one.place) for one in requests)
        return map(self._sample_one, requests, each)

    def _changed(self, sampling: Any, changes: Mapping[str, Any], place: str) -> Any:
        given = {key: value for key, value in changes.items() if value is not None}
        try:
            return self._with(sampling, given, place) if given else sampling
        except SettingError as error:
            raise UserError(f"{place}: {error}") from None

    @abstractmethod
    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> Any:
        """The changed settings, if they suit the model."""

    @abstractmethod
    def _sample_one(self, one: Request, sampling: Any) -> list[Image.Image]: ...


class PromptPredictor(BasePredictor):
    """What `vlrepro.load` returns for a text-to-image model.

    For each row with a `prompt` and an optional `seed`, `predict` gives those two and an `image`: a
    PIL image or, if `out` names a folder, the path of a PNG in it. A row may also have `steps`,
    `guidance`, `sampler`, `width` and `height`, as `generate` takes them.
    """

    _row_keys = "prompt", "seed", *CHANGEABLE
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
    ) -> list[Image.Image]:
        """`count` images of each prompt, in prompt order, with the seeds `seed`, `seed + 1`, ...

        `steps` and `guidance`, the weight of classifier-free guidance (CFG), take one number, or
        one per U-Net. Only a latent model draws other sizes than its own. Whatever is left out is
        as it was when the model was scored.
        """
        texts = [prompts] if isinstance(prompts, str) else prompts
        placed = [(text, f"prompt {number}") for number, text in enumerate(texts, start=1)]
        requests = repeated_requests(placed, seed, count)
        samples = self._pipeline.sample(
            requests, steps=steps, guidance=guidance, sampler=sampler, width=width, height=height
        )
        return [levels[-1] for levels in samples]

    def _results_of_file(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        return super()._results_of_file(rows, beside, out or Path("predictions"))

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        requests = [_request_of_row(row, place) for row, place in rows]
        samples = self._pipeline.sample(requests)
        folder = PictureFolder(out.resolve()) if out else None
        for one, (*_, image) in zip(requests, samples, strict=True):
            result = str(folder.add(image, one.prompt, one.seed)) if folder else image
            yield {"prompt": one.prompt, "seed": one.seed, "image": result}


def repeated_requests(prompts: Iterable[tuple[str, str]], seed: int, count: int) -> list[Request]:
    """`prompts` come with their places."""
    if not isinstance(count, Integral) or count < 1:
        raise UserError(f"The count is {count!r}. Ask for at least 1 image of each prompt.")
    firsts = [checked_request(prompt, seed, place) for prompt, place in prompts]
    if len(firsts) * count > MOST_IMAGES:
        raise UserError(
            f"That is {len(firsts) * count:,} images, and one call draws at most {MOST_IMAGES:,}. "
            "Lower the count, and go on in another call with a higher seed."
        )
    return [
        checked_request(one.prompt, one.seed + n, one.place) for one in firsts for n in range(count)
    ]


def _request_of_row(row: Mapping[str, Any], place: str) -> Request:
    if not isinstance(row, Mapping):
        raise UserError(f'{place}: a row must be a mapping, such as {{"prompt": "red apple"}}.')
    seed = 0 if row.get("seed") is None else row["seed"]
    changes = {key: row.get(key) for key in CHANGEABLE}
    return replace(checked_request(row.get("prompt"), seed, place), changes=changes)
