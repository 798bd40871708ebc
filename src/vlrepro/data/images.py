"""Decoding images as people have them into upright 8-bit RGB."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from vlrepro.data.source import Rejected

_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]


def decode(content: bytes) -> np.ndarray:
    """(H, W, 3) uint8, with transparency blended on white. Contrast is never stretched."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=_FORMATS))
            image.load()
    except Image.DecompressionBombError:
        raise Rejected("too many pixels") from None
    except Image.UnidentifiedImageError:
        raise Rejected("not an image in a supported format") from None
    except (OSError, SyntaxError, ValueError):
        raise Rejected("damaged image") from None
    if image.mode == "F":
        raise Rejected("floating-point pixels of unknown range")
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips to 255, which turns nearly every pixel white."""
    values = np.asarray(image)
    grey = (values.clip(0, 65535) / 257).round().astype(np.uint8)
    return Image.fromarray(np.where(values == image.info.get("transparency"), np.uint8(255), grey))
