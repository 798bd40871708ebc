"""Decoding images as people have them into upright 8-bit RGB."""

import hashlib
import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from pillow_heif import register_heif_opener

from vlrepro.data.metadata import strip_heif, strip_jpeg, strip_png, strip_webp
from vlrepro.data.rows import MOST_IMAGE_BYTES, Rejected
from vlrepro.data.settings import DataSettings

MOST_PIXELS = 256_000_000
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "HEIF"]
_STRIPPERS = {"JPEG": strip_jpeg, "MPO": strip_jpeg, "PNG": strip_png, "WEBP": strip_webp}
_OTHER_CONTENT = {
    rb"(?i)\s*<(!doctype )?html": "a web page and not an image",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL file",
    rb"(?s).*<svg": "an SVG drawing",
}
_SRGB_LEVELS = 3  # by which the many sRGB profiles differ
_STRIP_PIXELS = 2**22  # converted at once, since each step of that makes a copy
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
_HUGE_PIXELS, _huge_turn = 50_000_000, threading.RLock()

Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns at this number and refuses at twice it
# Editors and generators keep megabytes of history in a PNG's text.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 2**27
register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Accepted:
    image_id: str  # a hash of the pixels, so that a copy in another format is the same image
    sha256: str  # of the file as it came
    content: bytes  # the file to store, without its metadata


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
    sha256 = hashlib.sha256(content).hexdigest()
    with _loaded(content) as loaded:
        image = _upright(loaded)
        if min(image.size) < data.min_side:
            raise Rejected("smaller than data.min_side")
        image_id = _pixel_hash(image, data.background_rgb)
        if data.shrink_to and min(image.size) > data.shrink_to:
            width, height = (round(side * data.shrink_to / min(image.size)) for side in image.size)
            if max(width, height) <= 65500:  # JPEG's limit
                whole = _whole_rgb(image, data.background_rgb)
                small = whole.resize((width, height), Image.Resampling.HAMMING)
                return Accepted(image_id, sha256, compress(small, "jpeg"))
        if strip := _STRIPPERS.get(loaded.format or ""):
            return Accepted(image_id, sha256, strip(content, _orientation(loaded)))
        if loaded.format in ("HEIF", "AVIF"):
            # Its items can depend on each other in too many ways to do without this proof.
            with (
                suppress(ValueError, KeyError, Rejected),
                _loaded(bare := strip_heif(content)) as new,
            ):
                if _pixel_hash(_upright(new), data.background_rgb) == image_id:
                    return Accepted(image_id, sha256, bare)
        return Accepted(image_id, sha256, compress(_whole_rgb(image, data.background_rgb), "png"))


def _pixel_hash(image: Image.Image, background: tuple[int, ...]) -> str:
    pixels = hashlib.sha256(repr((image.height, image.width, 3)).encode())
    for _, strip in _rgb_strips(image, background):
        pixels.update(strip.tobytes())
    return pixels.hexdigest()


def compress(image: Image.Image, kind: str) -> bytes:
    # Pillow lets other threads run meanwhile only if the file has a descriptor.
    in_memory = getattr(os, "memfd_create", None)
    with os.fdopen(in_memory("image"), "w+b") if in_memory else io.BytesIO() as file:
        image.save(file, kind, quality=95, comment=None, icc_profile=None)  # or it copies these
        file.seek(0)
        return file.read()


def decode(
    content: bytes, background: tuple[int, ...] = (255, 255, 255), enough: int | None = None
) -> Image.Image:
    """Contrast is never stretched. A JPEG may come smaller, with sides of at least `enough`."""
    with _loaded(content, enough) as image:
        return as_upright_rgb(image, background)


@contextmanager
def _loaded(content: bytes, enough: int | None = None) -> Iterator[Image.Image]:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if enough:
            image.draft(None, (enough, enough))
        with _huge_turn if image.width * image.height > _HUGE_PIXELS else nullcontext():
            image.load()
            if image.format == "PNG" and "transparency" in image.info:
                _scale_transparent_colour(image, bits=content[24])
            yield image
    except Image.DecompressionBombError:
        raise Rejected("too many pixels") from None
    except Image.UnidentifiedImageError:
        kinds = (kind for start, kind in _OTHER_CONTENT.items() if re.match(start, content[:1024]))
        raise Rejected(next(kinds, "not an image in a supported format")) from None
    except (Rejected, MemoryError):
        raise
    except Exception:  # Pillow's parsers raise whatever a damaged file makes them trip over
        raise Rejected("damaged image") from None


def as_upright_rgb(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    return _whole_rgb(_upright(image), background)


def _orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an upright image."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(tag) if tag in _TURNS else 1
    except Exception:  # broken EXIF does not spoil the picture
        return 1


def _upright(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def _rgb_strips(
    image: Image.Image, background: tuple[int, ...]
) -> Iterator[tuple[int, Image.Image]]:
    """Each with its first row's number."""
    height = max(_STRIP_PIXELS // max(image.width, 1), 1)
    for top in range(0, image.height, height):
        box = 0, top, image.width, min(top + height, image.height)
        yield top, _as_rgb(image.crop(box), background)


def _whole_rgb(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    if image.mode == "RGB" and not (image.has_transparency_data or _to_srgb(image)):
        return image
    whole = Image.new("RGB", image.size)
    for top, strip in _rgb_strips(image, background):
        whole.paste(strip, (0, top))
    return whole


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
    transform = _to_srgb(image)
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if transform:
        alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
        image = transform.apply(image.convert(transform.input_mode))
        if alpha:
            image.putalpha(alpha)
    if image.has_transparency_data:
        canvas = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_srgb(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    profile = image.info.get("icc_profile")
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L", "I;16": "L"}.get(image.mode, "RGB")
    return _transform(profile, mode) if isinstance(profile, bytes) else None


@lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, which must not be rounded anew. Viewers too pass over a broken profile."""
    shared = ImageCms.Flags.NOCACHE  # by threads
    try:
        profiles = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(*profiles, mode, "RGB", flags=shared)
    except ImageCms.PyCMSError:
        return None
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > _SRGB_LEVELS else None


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips to 255, which turns nearly every pixel white."""
    values = np.asarray(image)
    grey = Image.fromarray((values.clip(0, 65535) / 257).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey
