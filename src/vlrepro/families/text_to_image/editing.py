"""Image-to-image and inpainting: a user's image and mask, checked and fitted to a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageColor

from vlrepro.config.schema import Settings
from vlrepro.data.user_images import UserImage, find_user_image, open_user_image
from vlrepro.errors import UserError
from vlrepro.nn.resize import to_shape

EDIT_KEYS = "init_image", "strength", "mask"
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_GREY_SPREAD = 48  # the most that the channels of a grey lie apart


@dataclass(frozen=True)
class Framing(Settings):
    """How the training images were fitted to their shape. A user's image is fitted alike."""

    fit: Literal["crop", "pad", "frame"]
    background: str


@dataclass(frozen=True)
class Canvas:
    """The image and the mask that sampling starts from, in the shape of the result."""

    pixels: np.ndarray  # (H, W, 3) uint8
    strength: float  # how much of the way to pure noise it is taken
    mask: np.ndarray | None  # (H, W) bool, true where the image is replaced

    def restored(self, sampled: np.ndarray) -> np.ndarray:
        """Put the exact original pixels back into `sampled`, wherever nothing was to change."""
        if self.strength == 0:
            return self.pixels
        if self.mask is None:
            return sampled
        return np.where(self.mask[..., None], sampled, self.pixels)


@dataclass(frozen=True, eq=False)
class Edit:
    """A user's image, strength and mask, before the files are opened."""

    image: UserImage
    strength: float | None
    mask: UserImage | None
    place: str

    def open(self, framing: Framing, side: int) -> Image.Image:
        """Open the image, at no less than it takes for a result with this `side`."""
        background = ImageColor.getrgb(framing.background)
        return open_user_image(self.image, background, side, self.place)

    def fitted(
        self, image: Image.Image, framing: Framing, shape: tuple[int, int], default_strength: float
    ) -> Canvas:
        """Fit the opened `image` and the mask to `shape`, which is a height and a width."""
        pixels = to_shape(image, shape, framing.fit, ImageColor.getrgb(framing.background))
        mask = None
        if self.mask is not None:
            mask = self._read_mask(self.mask, image, framing.fit, shape)
            default_strength = 1.0  # what lies under a mask is to go
        return Canvas(pixels, default_strength if self.strength is None else self.strength, mask)

    def _read_mask(
        self, given: UserImage, image: Image.Image, fit: str, shape: tuple[int, int]
    ) -> np.ndarray:
        """Return where the mask is white, as (H, W) bool. Refuse one that is unclear."""
        mask = open_user_image(given, _BLACK, max(shape), f"{self.place}, mask")
        name = f"{self.place}: the mask" + (f" {given}" if isinstance(given, Path) else "")
        if _has_hole(mask, open_user_image(given, _WHITE, max(shape), f"{self.place}, mask")):
            raise UserError(
                f"{name} is white with a transparent hole, so either part may be meant. Make the "
                "part to redraw white, and all else black."
            )
        # Either may have been shrunk on opening, and is then a pixel off.
        skew = abs(mask.width * image.height - mask.height * image.width)
        if mask.size[::-1] != shape:
            if skew > max(*mask.size, *image.size):
                raise UserError(
                    f"{name} has other proportions than the picture. Paint it on the picture, or "
                    f"at the result's size, {shape[1]} × {shape[0]}."
                )
            if fit == "frame":
                mask = mask.resize(image.size)
        pixels = to_shape(mask, shape, fit, _BLACK)
        is_white = pixels.mean(-1) > 127
        if not is_white.any():
            raise UserError(
                f"{name} has no white when fitted to {shape[1]} × {shape[0]}: its lightest is "
                f"{pixels.mean(-1).max():.0f} of 255. Make the part to redraw white, on black, "
                "and not too thin."
            )
        if np.ptp(pixels, axis=-1).max() > _GREY_SPREAD:
            raise UserError(
                f"{name} has colours, as a picture with a part erased does. Make the part to "
                "redraw white, and all else black."
            )
        return is_white


def _has_hole(on_black: Image.Image, on_white: Image.Image) -> bool:
    """Tell a hole that is cut into white from white strokes on a transparent layer."""
    white, white_or_clear = (np.asarray(mask.convert("L")) > 127 for mask in (on_black, on_white))
    return bool(white_or_clear.all() and 0.5 < white.mean() < 1)


def read_edit(row: Mapping[str, Any], beside: Path, place: str) -> Edit | None:
    """Return the edit that a row asks for, if any. Paths in the row start from `beside`."""
    image, strength, mask = map(row.get, EDIT_KEYS)
    if image is None:
        if lone := next((key for key in EDIT_KEYS if row.get(key) is not None), None):
            raise UserError(
                f"{place}: a {lone} needs a picture to start from. Give one as init_image, or as "
                "--image on the command line."
            )
        return None
    is_number = isinstance(strength, Real) and not isinstance(strength, bool)
    if strength is not None and not (is_number and 0 <= strength <= 1):
        raise UserError(
            f"{place}: the strength is {strength!r}. Give a number from 0, which changes nothing, "
            "to 1, which draws anew."
        )
    if mask is not None:
        mask = find_user_image(mask, beside, place, "mask")
    image = find_user_image(image, beside, place, "init_image")
    return Edit(image, strength and float(strength), mask, place)
