"""Image-to-image and inpainting: a user's picture and mask, checked and fitted to a model."""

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
_GREY = 48  # the most that its channels lie apart


@dataclass(frozen=True)
class Framing(Settings):
    """How the training pictures were fitted."""

    fit: Literal["crop", "pad", "frame"]
    background: str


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
    picture: UserImage
    strength: float | None
    mask: UserImage | None
    place: str

    def open(self, framing: Framing, side: int) -> Image.Image:
        background = ImageColor.getrgb(framing.background)
        return open_user_image(self.picture, background, side, self.place)

    def fitted(
        self, picture: Image.Image, framing: Framing, shape: tuple[int, int], usual: float
    ) -> Canvas:
        """`usual` is the strength without a mask. With one it is 1: what lies under it is to go."""
        pixels = to_shape(picture, shape, framing.fit, ImageColor.getrgb(framing.background))
        mask = None if self.mask is None else self._white_in(self.mask, picture, framing.fit, shape)
        usual = usual if mask is None else 1.0
        return Canvas(pixels, usual if self.strength is None else self.strength, mask)

    def _white_in(
        self, given: UserImage, picture: Image.Image, fit: str, shape: tuple[int, int]
    ) -> np.ndarray:
        mask = open_user_image(given, _BLACK, max(shape), f"{self.place}, mask")
        name = f"{self.place}: the mask" + (f" {given}" if isinstance(given, Path) else "")
        if _has_hole(mask, open_user_image(given, _WHITE, max(shape), f"{self.place}, mask")):
            raise UserError(
                f"{name} is white with a transparent hole, so either part may be meant. Make the "
                "part to redraw white, and all else black."
            )
        # Either may have been shrunk on opening, and is then a pixel off.
        skew = abs(mask.width * picture.height - mask.height * picture.width)
        if mask.size[::-1] != shape:
            if skew > max(*mask.size, *picture.size):
                raise UserError(
                    f"{name} has other proportions than the picture. Paint it on the picture, or "
                    f"at the result's size, {shape[1]} × {shape[0]}."
                )
            mask = mask.resize(picture.size) if fit == "frame" else mask
        pixels = to_shape(mask, shape, fit, _BLACK)
        if not (is_white := pixels.mean(-1) > 127).any():
            raise UserError(
                f"{name} has no white when fitted to {shape[1]} × {shape[0]}: its lightest is "
                f"{pixels.mean(-1).max():.0f} of 255. Make the part to redraw white, on black, "
                "and not too thin."
            )
        if np.ptp(pixels, axis=-1).max() > _GREY:
            raise UserError(
                f"{name} has colours, as a picture with a part erased does. Make the part to "
                "redraw white, and all else black."
            )
        return is_white


def _has_hole(on_black: Image.Image, on_white: Image.Image) -> bool:
    """Tells a hole that is cut into white from white strokes on a transparent layer."""
    white, white_or_clear = (np.asarray(mask.convert("L")) > 127 for mask in (on_black, on_white))
    return bool(white_or_clear.all() and 0.5 < white.mean() < 1)


def read_edit(row: Mapping[str, Any], beside: Path, place: str) -> Edit | None:
    picture, strength, mask = map(row.get, EDIT_KEYS)
    if picture is None:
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
    mask = None if mask is None else find_user_image(mask, beside, place, "mask")
    return Edit(
        find_user_image(picture, beside, place, "init_image"),
        strength and float(strength),
        mask,
        place,
    )
