"""The inner model of either variant, which checks requests and turns them into images."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, get_args

import numpy as np
from PIL import Image

from vlrepro.config.extensions import CustomSampler
from vlrepro.config.marks import does_not_affect_results
from vlrepro.config.params import validate
from vlrepro.config.schema import SettingError
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.editing import Canvas, Edit, Framing
from vlrepro.families.text_to_image.requests import Request
from vlrepro.families.text_to_image.settings import Sampler
from vlrepro.io.files import hash_value, read_manifest
from vlrepro.pretrained.text_encoders import TextEncoder


class SharedSampling(Hashable, Protocol):
    """What both variants' `SamplingSettings` have. A cascade may give a value for each U-Net."""

    @property
    def sampler(self) -> str | CustomSampler: ...

    @property
    def steps(self) -> int | tuple[int, ...]: ...

    @property
    def guidance(self) -> float | tuple[float, ...]: ...


S = TypeVar("S", bound=SharedSampling)


@does_not_affect_results
def _require_built_in(sampler: object, place: str) -> None:
    """Refuse any other sampler in a request, since a served model must not run what rows name."""
    names = get_args(Sampler)
    if sampler not in names:
        raise UserError(
            f"{place}: sampler must be one of {', '.join(map(repr, names))}. A sampler of your own "
            "goes into params.yaml, as sampling.sampler."
        )


@dataclass(frozen=True)
class Sample:
    """The result of one request."""

    levels: list[Image.Image]  # the image at each resolution, smallest first
    recipe: dict[str, Any]  # a row for `predict` that samples it again

    @property
    def image(self) -> Image.Image:
        return self.levels[-1]


class TextToImageModel(ABC, Generic[S]):
    """A trained model, read from its folder. Each variant gives the abstract methods."""

    encoder: TextEncoder
    sampling: S  # the settings that it was scored with
    strength = 0.6  # of an edit, unless the request has its own, or a mask

    def __init__(self, folder: Path) -> None:
        self.config = read_config(folder)
        stored = read_manifest(folder / "config.json", "")  # so that no migration changes the label
        self.label: str = stored.get("checkpoints") or hash_value(stored)[:12]
        self.framing = validate(Framing, self.config["framing"], str(folder / "config.json"))

    def sample(self, requests: Sequence[Request], **changes: Any) -> Iterator[Sample]:
        """Check all requests at once, and then sample them lazily with `changes` to the settings.

        They are sampled one at a time, since kernels round differently for each size of batch.
        """
        checked = self.check(requests, **changes)
        canvas_of = lru_cache(maxsize=1)(self.canvas)
        return (
            self._answer(request, sampling, canvas_of(request.edit, sampling))
            for request, sampling in checked
        )

    def check(self, requests: Sequence[Request], **changes: Any) -> list[tuple[Request, S]]:
        """Refuse what cannot be sampled as asked, and return each request with its settings."""
        shared = self._changed(self.sampling, changes, "sampling")
        checked = [
            (request, self._changed(shared, request.changes, request.place)) for request in requests
        ]
        self.encoder.check_prompts(
            (text, request.place)
            for request in requests
            for text in (request.prompt, request.negative or request.prompt)
        )
        canvas_of = lru_cache(maxsize=1)(self.canvas)  # all at once may not fit in memory
        for request, sampling in checked:
            canvas = canvas_of(request.edit, sampling)
            self._check_guidance(request, sampling, canvas.strength if canvas else 1)
        return checked

    def canvas(self, edit: Edit | None, sampling: S) -> Canvas | None:
        """Open an edit's image and mask, and fit them to the shape of the result."""
        if edit is None:
            return None
        image = edit.open(self.framing, max(self.shape(sampling)))
        return edit.fitted(image, self.framing, self.shape(sampling, image), self.strength)

    def row_settings(self, sampling: S) -> dict[str, Any]:
        """Return the steps and the guidance, in the form that a recipe has them."""
        return {"steps": sampling.steps, "guidance": sampling.guidance}

    def _changed(self, sampling: S, changes: Mapping[str, Any], place: str) -> S:
        given = {key: value for key, value in changes.items() if value is not None}
        own = self.sampling.sampler
        if isinstance(own, CustomSampler) and given.get("sampler") == own.function:
            given["sampler"] = asdict(own)  # a recipe has only its name
        elif "sampler" in given:
            _require_built_in(given["sampler"], place)
        if not given:
            return sampling
        try:
            return self._apply_changes(sampling, given, place)
        except SettingError as error:
            raise UserError(f"{place}: {error}") from None

    def _check_guidance(self, request: Request, sampling: S, strength: float) -> None:
        """Refuse a negative prompt that guidance would not steer away from."""
        weights = np.atleast_1d(sampling.guidance)
        if request.negative and (weights.min() < 1 or weights.max() == 1):
            effect = "be drawn instead of avoided" if weights.min() < 1 else "do nothing"
            raise UserError(
                f"{request.place}: the negative prompt would {effect} at a guidance of "
                f"{weights.min():g}. Give a guidance above 1, such as 3, or no negative prompt."
            )

    def _answer(self, request: Request, sampling: S, canvas: Canvas | None) -> Sample:
        *smaller, pixels = self._sample_levels(request, sampling, canvas)
        recipe = {
            "prompt": request.prompt,
            "seed": request.seed,
            "model": self.label,
            "sampler": str(sampling.sampler),
            **self.row_settings(sampling),
            "width": pixels.shape[1],
            "height": pixels.shape[0],
        }
        if request.negative is not None:
            recipe["negative"] = request.negative
        if canvas:
            pixels = canvas.restored(pixels)
            recipe["init_image"] = Image.fromarray(canvas.pixels)
            recipe["strength"] = canvas.strength
            if canvas.mask is not None:
                recipe["mask"] = Image.fromarray(canvas.mask)
        return Sample([Image.fromarray(level) for level in (*smaller, pixels)], recipe)

    @abstractmethod
    def shape(self, sampling: S, image: Image.Image | None = None) -> tuple[int, int]:
        """Return the height and the width of the result, which may follow an edited `image`."""

    @abstractmethod
    def _apply_changes(self, sampling: S, changes: dict[str, Any], place: str) -> S:
        """Return the changed settings, or refuse them if they do not suit the model."""

    @abstractmethod
    def _sample_levels(
        self, request: Request, sampling: S, canvas: Canvas | None
    ) -> list[np.ndarray]:
        """Sample one image, as pixels (H, W, 3) uint8 at each resolution, smallest first."""
