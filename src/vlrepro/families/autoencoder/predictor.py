"""A trained autoencoder as users meet it: in Python, on the command line and inside MLflow."""

import math
import operator
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.config.schema import MOST_IMAGES
from vlrepro.data.user_images import find_user_image, open_user_image, unused_names
from vlrepro.engine.device import choose_device
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError, suggest
from vlrepro.families.autoencoder.attributes import known_attribute
from vlrepro.families.autoencoder.coding import (
    NETWORK,
    SAMPLERS,
    Coder,
    Model,
    Sampler,
    load_network,
)
from vlrepro.families.autoencoder.search import hamming_distances
from vlrepro.families.autoencoder.task import has_colour
from vlrepro.nn.resize import to_square
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows
from vlrepro.plotting.figures import save_figure


def _whole(value: Any, name: str, least: int, most: float = MOST_IMAGES) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < least:
        raise UserError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    if value > most:
        raise UserError(f"{name} is {value:,}, and one call draws at most {most:,}. Lower it.")
    return operator.index(value)


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for an autoencoder.

    An image is a path, a PIL image, or a file's content as bytes or in base64. For each row with an
    `image`, `predict` gives its `code`: a string of 0 and 1, or else a list of floats. If `out`
    names a folder, `image` is the path of the reconstruction in it.
    """

    _example_row = '{"image": "7.png"}'
    _row_keys = ("image",)

    def __init__(self, folder: Path) -> None:
        is_draft, device = read_config(folder).get("is_draft"), choose_device()
        self._fitted = None if is_draft else Model.load(folder, device)
        self._coder = (
            self._fitted.coder if self._fitted else Coder(load_network(folder / NETWORK, device))
        )
        self._settings, self._framing = self._coder.settings, read_config(folder / NETWORK)

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise UserError(
                "A checkpoint encodes and decodes. To sample, interpolate or edit, load models/, "
                "whose sampler and attributes the stage `codes` fits to the final weights."
            )
        return self._fitted

    @property
    def attributes(self) -> list[str]:
        """What `edit` takes, the most telling first."""
        return list(self._model.attributes)

    def encode(self, images: Any) -> np.ndarray:
        """A row for each of one or more images: 0s and 1s, or floats if the code is not binary."""
        is_one = isinstance(images, str | bytes | np.ndarray) or not isinstance(images, Iterable)
        numbered = enumerate([images] if is_one else images, start=1)
        codes = [self._code(self._pixels(image, Path(), f"image {n}")) for n, image in numbered]
        return self._shown(torch.cat([torch.empty(0, self._settings.code_length), *codes]))

    def decode(self, codes: Any) -> list[Image.Image]:
        """From one or more codes, as `encode` or `predict` gives them."""
        values = self._values(codes)
        return self._pictures(
            torch.from_numpy(2 * values - 1 if self._settings.is_binary else values)
        )

    def _values(self, codes: Any) -> np.ndarray:
        try:
            rows = [codes] if isinstance(codes, str) else list(codes)
            rows = [re.findall(r"\S", row) if isinstance(row, str) else row for row in rows]
            values = np.atleast_2d(np.array(rows, dtype=np.float32))
        except (TypeError, ValueError):
            values = np.empty((1, 0), dtype=np.float32)
        length, is_binary = self._settings.code_length, self._settings.is_binary
        is_valid = np.isin(values, (0, 1)) if is_binary else np.isfinite(values)
        if values.shape[1:] != (length,) or not is_valid.all():
            kind = "bits, each 0 or 1" if is_binary else "finite numbers"
            raise UserError(f"Each code must be {length} {kind}, as `encode` gives them.")
        return values

    def search(self, image: Any, codes: Any, count: int = 5) -> list[tuple[int, int]]:
        """The rows of `codes` that are nearest to the image's, each with its Hamming distance."""
        if not self._settings.is_binary:
            raise UserError(
                "Only bits have a Hamming distance, and this model's codes are numbers."
            )
        code = self._shown(self._code(self._pixels(image, Path(), "image")))
        (distances,) = hamming_distances(code, self._values(codes))
        rows = np.argsort(distances, kind="stable")[: _whole(count, "count", 1, math.inf)]
        return list(zip(rows.tolist(), distances[rows].tolist(), strict=True))

    def sample(
        self, count: int = 1, seed: int = 0, sampler: Sampler = "correlated"
    ) -> list[Image.Image]:
        if sampler not in SAMPLERS:
            raise UserError(f"There is no sampler {sampler!r}. {suggest(str(sampler), SAMPLERS)}")
        if sampler not in self._model.samplers:
            raise UserError(
                "This model has no learned prior. Train one with bits and with prior.enabled "
                "true, or take the sampler 'clustered'."
            )
        rng = Randomness.of(
            range(_whole(count, "count", 1)), "samples", _whole(seed, "seed", 0, math.inf)
        )
        return self._pictures(self._model.sample(sampler, rng), self._model.sharpness)

    def interpolate(self, first: Any, second: Any, steps: int = 10) -> list[Image.Image]:
        """`steps` images, of which the first and the last are the two reconstructions."""
        named = {"first": first, "second": second}.items()
        start, end = (self._code(self._pixels(image, Path(), name)) for name, image in named)
        return self._pictures(self._model.path(start, end, _whole(steps, "steps", 2))[0])

    def edit(self, image: Any, attribute: str, strength: float = 1.0) -> Image.Image:
        """`strength` is how far to go from the image's own code (0) to the edited one (1)."""
        model = self._model
        number = model.attributes.index(known_attribute(attribute, model.attributes, "attribute"))
        if not (isinstance(strength, int | float | np.floating) and 0 <= strength <= 1):
            raise UserError(f"strength is {strength!r}. Give a number from 0 to 1.")
        code = self._code(self._pixels(image, Path(), "image"))
        return self._pictures(model.edited(code, number, float(strength)))[0]

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Every row is checked before any result is given."""
        codes = []
        for row, place in rows:
            codes.append(self._code(self._pixels(row.get("image"), beside, place)))
        names = unused_names(out) if out else iter([])
        for code in codes:
            values = self._shown(code)[0].tolist()
            result = {"code": "".join(map(str, values)) if self._settings.is_binary else values}
            if path := next(names, None):
                save_figure(self._pictures(code)[0], path)
                result["image"] = str(path)
            yield result

    def _pixels(self, image: Any, beside: Path, place: str) -> np.ndarray:
        side, background = self._coder.network.side, tuple(self._framing["background"])
        opened = open_user_image(find_user_image(image, beside, place), background, side, place)
        pixels = to_square(opened, side, self._framing["fit"], background)
        if self._settings.channels == 1 and has_colour(pixels):
            raise UserError(
                f"{place}: the image has three colour channels, and the model one grey channel. "
                "Convert it to grey."
            )
        return pixels

    def _code(self, pixels: np.ndarray) -> Tensor:
        """One by one, as in `_pictures`, so that no result depends on what else is asked for."""
        return self._coder.encode(pixels[None])

    def _shown(self, codes: Tensor) -> np.ndarray:
        return (codes > 0).byte().numpy() if self._settings.is_binary else codes.numpy()

    def _pictures(self, codes: Tensor, sharpness: float = 1.0) -> list[Image.Image]:
        mode = "L" if self._settings.channels == 1 else "RGB"
        pixels = (self._coder.decode(code[None], sharpness)[0] for code in codes)
        return [Image.fromarray(each).convert(mode) for each in pixels]
