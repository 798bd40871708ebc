"""What a cascade and a latent model do alike, from requests to pictures."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.config.params import validate
from vlrepro.config.schema import SettingError
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.editing import Canvas, Edit, Framing
from vlrepro.families.text_to_image.requests import Request
from vlrepro.io.files import hash_value, read_manifest
from vlrepro.pretrained.text_encoders import TextEncoder


@dataclass(frozen=True)
class Sample:
    levels: list[Image.Image]  # smallest first
    recipe: dict[str, Any]  # a row for `predict` that draws it again

    @property
    def image(self) -> Image.Image:
        return self.levels[-1]


class PromptPipeline(ABC):
    """Samples requests one at a time: kernels round differently for each size of batch."""

    encoder: TextEncoder
    sampling: Any
    strength = 0.6  # unless a request has one, or a mask

    def __init__(self, folder: Path) -> None:
        self.config = read_config(folder)
        stored = read_manifest(folder / "config.json", "")  # so that no migration changes the label
        self.label: str = stored.get("checkpoints") or hash_value(stored)[:12]
        self.framing = validate(Framing, self.config["framing"], str(folder / "config.json"))

    def sample(self, requests: Sequence[Request], **changes: Any) -> Iterator[Sample]:
        """All is checked before anything is sampled."""
        each, canvas = self.check(requests, **changes), lru_cache(maxsize=1)(self.canvas)
        return (self._sample(one, how, canvas(one.edit, how)) for one, how in each)

    def check(self, requests: Sequence[Request], **changes: Any) -> list[tuple[Request, Any]]:
        """Refuses what cannot be drawn as asked. Returns each request with its settings."""
        shared = self._changed(self.sampling, changes, "sampling")
        each = [(one, self._changed(shared, one.changes, one.place)) for one in requests]
        self.encoder.check_prompts(
            (text, one.place)
            for one in requests
            for text in (one.prompt, one.negative or one.prompt)
        )
        canvas = lru_cache(maxsize=1)(self.canvas)  # all at once may not fit in memory
        for one, sampling in each:
            start = canvas(one.edit, sampling)
            self._check_guidance(one, sampling, start.strength if start else 1)
        return each

    def _check_guidance(self, one: Request, sampling: Any, strength: float) -> None:
        weights = np.atleast_1d(sampling.guidance)
        if one.negative and (weights.min() < 1 or weights.max() == 1):
            effect = "be drawn instead of avoided" if weights.min() < 1 else "do nothing"
            raise UserError(
                f"{one.place}: the negative prompt would {effect} at a guidance of "
                f"{weights.min():g}. Give a guidance above 1, such as 3, or no negative prompt."
            )

    def _changed(self, sampling: Any, changes: Mapping[str, Any], place: str) -> Any:
        given = {key: value for key, value in changes.items() if value is not None}
        try:
            return self._with(sampling, given, place) if given else sampling
        except SettingError as error:
            raise UserError(f"{place}: {error}") from None

    def canvas(self, edit: Edit | None, sampling: Any) -> Canvas | None:
        if edit is None:
            return None
        picture = edit.open(self.framing, max(self.shape(sampling)))
        return edit.fitted(picture, self.framing, self.shape(sampling, picture), self.strength)

    def _sample(self, one: Request, sampling: Any, canvas: Canvas | None) -> Sample:
        *smaller, pixels = self._draw(one, sampling, canvas)
        recipe = {"prompt": one.prompt, "seed": one.seed, "model": self.label}
        recipe |= {"sampler": sampling.sampler, **self.settings(sampling)}
        recipe |= {"width": pixels.shape[1], "height": pixels.shape[0], "negative": one.negative}
        if canvas:
            pixels = canvas.restored(pixels)
            recipe |= {"init_image": Image.fromarray(canvas.pixels), "strength": canvas.strength}
            recipe["mask"] = None if canvas.mask is None else Image.fromarray(canvas.mask)
        given = {key: value for key, value in recipe.items() if value is not None}
        return Sample([*map(Image.fromarray, (*smaller, pixels))], given)

    def settings(self, sampling: Any) -> dict[str, Any]:
        """As a row gives them."""
        return {"steps": sampling.steps, "guidance": sampling.guidance}

    @abstractmethod
    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> Any:
        """The changed settings, if they suit the model."""

    @abstractmethod
    def shape(self, sampling: Any, picture: Image.Image | None = None) -> tuple[int, int]:
        """The height and width to draw at, from any `picture`."""

    @abstractmethod
    def _draw(self, one: Request, sampling: Any, canvas: Canvas | None) -> list[np.ndarray]:
        """The pixels at every level."""
