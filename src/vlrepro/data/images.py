"""Decoding images as people have them into upright 8-bit RGB."""

import hashlib
import io
import os
import threading
import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from vlrepro.data.rows import MOST_IMAGE_BYTES, Rejected
from vlrepro.data.settings import DataSettings

MOST_PIXELS = 256_000_000
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Each takes gigabytes to decode, so the threads take turns.
_HUGE_PIXELS, _huge_turn = 50_000_000, threading.Lock()

Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns at this number and refuses at twice it
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Accepted:
    image_id: str  # a hash of the pixels, so that a copy in another format is the same image
    sha256: str  # of the file as it came
    content: bytes  # the file to store


def read_image_file(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise Rejected("missing image")
        if path.stat().st_size > MOST_IMAGE_BYTES:
            raise Rejected("file too large")
        return path.read_bytes()
    except OSError:
        raise Rejected("unreadable image") from None


def accept(content: bytes, data: DataSettings) -> Accepted:
    """Prove an image usable by decoding it, or raise `Rejected`."""
    image = decode(content, data.background_rgb)
    if min(image.size) < data.min_side:
        raise Rejected("smaller than data.min_side")
    pixels = hashlib.sha256(repr((image.height, image.width, 3)).encode())
    pixels.update(image.tobytes())
    sha256 = hashlib.sha256(content).hexdigest()
    if data.shrink_to and min(image.size) > data.shrink_to:
        width, height = (round(side * data.shrink_to / min(image.size)) for side in image.size)
        if max(width, height) <= 65500:  # JPEG's limit
            content = compress(image.resize((width, height), Image.Resampling.HAMMING), "jpeg")
    return Accepted(pixels.hexdigest(), sha256, content)


def compress(image: Image.Image, kind: str) -> bytes:
    # Pillow lets other threads run meanwhile only if the file has a descriptor.
    in_memory = getattr(os, "memfd_create", None)
    with os.fdopen(in_memory("image"), "w+b") if in_memory else io.BytesIO() as file:
        image.save(file, kind, quality=95)
        file.seek(0)
        return file.read()


def decode(
    content: bytes, background: tuple[int, ...] = (255, 255, 255), enough: int | None = None
) -> Image.Image:
    """Contrast is never stretched. A JPEG may come smaller, with sides of at least `enough`."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if enough:
            image.draft(None, (enough, enough))
        with _huge_turn if image.width * image.height > _HUGE_PIXELS else nullcontext():
            image.load()
            if image.format == "PNG" and "transparency" in image.info:
                _scale_transparent_colour(image, bits=content[24])
            return as_upright_rgb(image, background)
    except Image.DecompressionBombError:
        raise Rejected("too many pixels") from None
    except Image.UnidentifiedImageError:
        is_page = content[:1024].lstrip().lower().startswith((b"<!doctype html", b"<html"))
        reason = "a web page and not an image" if is_page else "not an image in a supported format"
        raise Rejected(reason) from None
    except (Rejected, MemoryError):
        raise
    except Exception:  # Pillow's parsers raise whatever a damaged file makes them trip over
        raise Rejected("damaged image") from None


def as_upright_rgb(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    turn = _turn(image)
    rgb = _as_rgb(image, background)
    return rgb if turn is None else rgb.transpose(turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # broken EXIF does not spoil the picture
        return None


def _scale_transparent_colour(image: Image.Image, bits: int) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that marks transparent ones."""
    colour = image.info["transparency"]
    if image.mode == "L":
        image.info["transparency"] = colour * 255 // (2**bits - 1)
    elif image.mode == "RGB" and bits == 16:
        image.info["transparency"] = tuple(value >> 8 for value in colour)


def _as_rgb(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    if image.mode == "F":
        raise Rejected("floating-point pixels of unknown range")
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips to 255, which turns nearly every pixel white."""
    values = np.asarray(image)
    grey = Image.fromarray((values.clip(0, 65535) / 257).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey
