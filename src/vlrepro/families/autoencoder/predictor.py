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
from vlrepro.families.autoencoder.model import (
    NETWORK,
    PRIOR,
    SAMPLERS,
    Coder,
    Model,
    Sampler,
    hamming_distances,
    has_colour,
    load_network,
)
from vlrepro.nn.resize import to_square
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows
from vlrepro.plotting.figures import save_figure


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for an autoencoder.

    An image is a path, a PIL image, or a file's content as bytes or in base64. For each row with an
    `image`, `predict` gives its `code`: a string of 0 and 1, or else a list of floats. If `out`
    names a folder, `image` is the path of the reconstruction in it.

    Images are encoded and decoded one by one, so that no result depends on what else is asked for.
    """

    _example_row = '{"image": "7.png"}'
    _row_keys = ("image",)
    inner: Coder  # a `Model`, unless it is a checkpoint

    def __init__(self, folder: Path) -> None:
        if read_config(folder).get("is_draft"):
            self.inner = Coder(load_network(folder / NETWORK, choose_device()))
        else:
            self.inner = Model(folder, choose_device())
        self._settings = self.inner.settings
        framing = read_config(folder / NETWORK)
        self._fit, self._background = framing["fit"], tuple(framing["background"])

    @property
    def attributes(self) -> list[str]:
        """The attributes that `edit` takes, the most telling first."""
        return list(self._complete_model().attributes)

    def encode(self, images: Any) -> np.ndarray:
        """Encode one or more images, each as a row of 0s and 1s, or else of floats."""
        if isinstance(images, str | bytes | np.ndarray) or not isinstance(images, Iterable):
            images = [images]
        codes = [torch.empty(0, self._settings.code_length)]
        for number, image in enumerate(images, start=1):
            codes.append(self._encode(image, f"image {number}"))
        return self._to_array(torch.cat(codes))

    def decode(self, codes: Any) -> list[Image.Image]:
        """Decode one or more codes, as `encode` or `predict` gives them."""
        values = self._checked_codes(codes)
        if self._settings.is_binary:
            values = 2 * values - 1
        return self._decode(torch.from_numpy(values))

    def search(self, image: Any, codes: Any, count: int = 5) -> list[tuple[int, int]]:
        """Find the rows of `codes` nearest to the image's code, each with its Hamming distance."""
        if not self._settings.is_binary:
            raise UserError(
                "Only bits have a Hamming distance, and this model's codes are numbers."
            )
        code = self._to_array(self._encode(image, "image"))
        (distances,) = hamming_distances(code, self._checked_codes(codes))
        count = _checked_integer(count, "count", least=1, most=math.inf)
        rows = np.argsort(distances, kind="stable")[:count]
        return list(zip(rows.tolist(), distances[rows].tolist(), strict=True))

    def sample(
        self, count: int = 1, seed: int = 0, sampler: Sampler = "correlated"
    ) -> list[Image.Image]:
        """Sample `count` images. A larger count with the same seed starts with the same ones."""
        if sampler not in SAMPLERS:
            raise UserError(f"There is no sampler {sampler!r}. {suggest(str(sampler), SAMPLERS)}")
        model = self._complete_model()
        if sampler not in model.samplers:
            raise UserError(
                "This model has no learned prior. Train one with bits and with prior.enabled "
                "true, or take the sampler 'clustered'."
            )
        count = _checked_integer(count, "count", least=1)
        seed = _checked_integer(seed, "seed", least=0, most=math.inf)
        codes = model.sample_codes(sampler, Randomness.of(range(count), "samples", seed))
        return self._decode(codes, model.sharpness)

    def interpolate(self, first: Any, second: Any, steps: int = 10) -> list[Image.Image]:
        """Return `steps` images, of which the first and the last are the two reconstructions."""
        start, end = self._encode(first, "first"), self._encode(second, "second")
        model = self._complete_model()
        (path,) = model.interpolate(start, end, _checked_integer(steps, "steps", least=2))
        return self._decode(path)

    def edit(self, image: Any, attribute: str, strength: float = 1.0) -> Image.Image:
        """Give an image an attribute, with a `strength` from 0 (unchanged) to 1 (fully)."""
        model = self._complete_model()
        attribute = known_attribute(attribute, model.attributes, "attribute")
        if not (isinstance(strength, int | float | np.floating) and 0 <= strength <= 1):
            raise UserError(f"strength is {strength!r}. Give a number from 0 to 1.")
        code = model.edit(self._encode(image, "image"), attribute, float(strength))
        return self._decode(code)[0]

    def _parts(self) -> dict[str, object]:
        return {NETWORK: self.inner.network, PRIOR: getattr(self.inner, "prior", None)}

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        # All are encoded first, so that a bad row is refused before any result is given.
        codes = [self._encode(row.get("image"), place, beside) for row, place in rows]
        paths = unused_names(out) if out else iter([])
        for code in codes:
            values = self._to_array(code)[0].tolist()
            result = {"code": "".join(map(str, values)) if self._settings.is_binary else values}
            if path := next(paths, None):
                save_figure(self._decode(code)[0], path)
                result["image"] = str(path)
            yield result

    def _complete_model(self) -> Model:
        if not isinstance(self.inner, Model):
            raise UserError(
                "A checkpoint encodes and decodes. To sample, interpolate or edit, load models/, "
                "whose sampler and attributes the stage `codes` fits to the final weights."
            )
        return self.inner

    def _encode(self, image: Any, place: str, beside: Path = Path()) -> Tensor:
        """Frame a user's image as the training images were, and return its code (1, D)."""
        side, background = self.inner.network.side, self._background
        opened = open_user_image(find_user_image(image, beside, place), background, side, place)
        pixels = to_square(opened, side, self._fit, background)
        if self._settings.channels == 1 and has_colour(pixels):
            raise UserError(
                f"{place}: the image has three colour channels, and the model one grey channel. "
                "Convert it to grey."
            )
        return self.inner.encode(pixels[None])

    def _decode(self, codes: Tensor, sharpness: float = 1.0) -> list[Image.Image]:
        mode = "L" if self._settings.channels == 1 else "RGB"
        decoded = (self.inner.decode(code[None], sharpness)[0] for code in codes)
        return [Image.fromarray(pixels).convert(mode) for pixels in decoded]

    def _to_array(self, codes: Tensor) -> np.ndarray:
        """Convert codes to the form that users get, in which bits are 0 and 1."""
        return (codes > 0).byte().numpy() if self._settings.is_binary else codes.numpy()

    def _checked_codes(self, codes: Any) -> np.ndarray:
        """Read a user's codes, given as arrays, lists or strings of bits, as (N, D) float32."""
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


def _checked_integer(value: Any, name: str, least: int, most: float = MOST_IMAGES) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool) or value < least:
        raise UserError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    if value > most:
        raise UserError(f"{name} is {value:,}, and one call draws at most {most:,}. Lower it.")
    return operator.index(value)
