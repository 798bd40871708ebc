"""Image-to-image and inpainting: a user's picture and mask, checked and fitted to a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageColor

from vlrepro.config.schema import Settings
from vlrepro.data.given import Given, given_image, open_given
from vlrepro.data.resize import to_shape
from vlrepro.errors import UserError

EDIT_KEYS = "init_image", "strength", "mask"
STRENGTH = 0.5  # without a mask. With one it is 1, since what lies under it is to go.
_BLACK = 0, 0, 0


@dataclass(frozen=True)
class Framing(Settings):
    """How the training pictures were fitted. The defaults are for a model that does not say."""

    fit: Literal["crop", "pad", "frame"] = "crop"
    background: str = "white"


@dataclass(frozen=True)
class Canvas:
    """What sampling starts from, in the shape that it draws."""

    pixels: np.ndarray  # (H, W, 3) uint8
    strength: float  # how much of the way to pure noise it is taken
    mask: np.ndarray | None  # (H, W): True is redrawn

    def restored(self, drawn: np.ndarray) -> np.ndarray:
        """With the very pixels that it was given, wherever nothing was to change."""
        if self.strength == 0:
            return self.pixels
        return drawn if self.mask is None else np.where(self.mask[..., None], drawn, self.pixels)


@dataclass(frozen=True, eq=False)
class Edit:
    picture: Given
    strength: float
    mask: Given | None
    place: str

    def open(self, framing: Framing, side: int) -> Image.Image:
        background = ImageColor.getrgb(framing.background)
        return open_given(self.picture, background, side, self.place)

    def fitted(self, picture: Image.Image, framing: Framing, shape: tuple[int, int]) -> Canvas:
        pixels = to_shape(picture, shape, framing.fit, ImageColor.getrgb(framing.background))
        if self.mask is None:
            return Canvas(pixels, self.strength, None)
        mask = open_given(self.mask, _BLACK, max(shape), f"{self.place}, mask")
        name = f"{self.place}: the mask" + (f" {self.mask}" if isinstance(self.mask, Path) else "")
        # Either may have been shrunk on opening, and is then a pixel off.
        skew = abs(mask.width * picture.height - mask.height * picture.width)
        if mask.size[::-1] != shape and skew > max(*mask.size, *picture.size):
            raise UserError(
                f"{name} has other proportions than the picture. Paint it on the picture, or at "
                f"the result's size, {shape[1]} × {shape[0]}."
            )
        is_white = to_shape(mask, shape, framing.fit, _BLACK).mean(-1) > 127
        if not is_white.any():
            raise UserError(
                f"{name} has no white left when fitted to {shape[1]} × {shape[0]}, so nothing "
                "would be redrawn. Paint that part white, on black, with a broad brush."
            )
        return Canvas(pixels, self.strength, is_white)


def read_edit(row: Mapping[str, Any], beside: Path, place: str) -> Edit | None:
    picture, strength, mask = map(row.get, EDIT_KEYS)
    if picture is None:
        if lone := next((key for key in EDIT_KEYS if row.get(key) is not None), None):
            raise UserError(
                f"{place}: a {lone} needs a picture to start from. Give one as init_image, or as "
                "--image on the command line."
            )
        return None
    if strength is None:
        strength = STRENGTH if mask is None else 1
    if isinstance(strength, bool) or not (isinstance(strength, Real) and 0 <= float(strength) <= 1):
        raise UserError(
            f"{place}: the strength is {strength!r}. Give a number from 0, which changes nothing, "
            "to 1, which draws anew."
        )
    mask = None if mask is None else given_image(mask, beside, place, "mask")
    return Edit(given_image(picture, beside, place, "init_image"), float(strength), mask, place)
