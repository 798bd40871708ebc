"""Images that users hand to a trained model, and the files that it hands back."""

import base64
import binascii
import io
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.images import as_upright_rgb, decode, read_image_file
from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, first_line
from vlrepro.io.serving import file_error, find_file
from vlrepro.nn.resize import MOST_SHRINKING

UserImage = Path | bytes | Image.Image


def find_user_image(value: Any, beside: Path, place: str, key: str = "image") -> UserImage:
    """Check a row's image: a path, a PIL image, or a file's content as bytes or in base64."""
    if isinstance(value, Image.Image | bytes):
        return value
    noun = key.removeprefix("init_")
    if isinstance(value, np.ndarray):
        raise UserError(f"{place}: the {noun} is an array. Give PIL's Image.fromarray of it.")
    if not isinstance(value, str | os.PathLike) or not (name := os.fsdecode(value).strip()):
        raise UserError(f'{place}: "{key}" must be the path of a file, such as "cup.png".')
    if path := find_file(name, beside):
        return path
    try:
        content = base64.b64decode("".join(name.split()), validate=True)
        Image.open(io.BytesIO(content))
    except (binascii.Error, ValueError, OSError, Image.DecompressionBombError):
        hint = f"Paths start from {beside.resolve()}."
        raise file_error(place, f"the {noun} {name[:200]!r} is no file. {hint}") from None
    return content


def open_user_image(
    given: UserImage, background: tuple[int, ...], side: int | None, place: str
) -> Image.Image:
    """Decode an image upright and in RGB. Given a `side` to aim at, a large one may be shrunk."""
    try:
        if isinstance(given, Image.Image):
            image = as_upright_rgb(given, background)
        else:
            content = read_image_file(given) if isinstance(given, Path) else given
            image = decode(content, background, side and MOST_SHRINKING * side)
        if not min(image.size):
            raise Rejected("no pixels")
    except (Rejected, OSError, ValueError) as reason:
        problem = f"cannot be used: {first_line(reason)}. Save it again as PNG or JPEG."
        if isinstance(given, Path):
            raise file_error(place, f"{given} {problem}") from None
        raise UserError(f"{place}: the image {problem}") from None
    return image


def unused_names(folder: Path, suffix: str = ".png") -> Iterator[Path]:
    """Yield the paths of numbered files that `folder` does not have yet."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a folder for the pictures.")
    names = (folder.resolve() / f"{number:05d}{suffix}" for number in count())
    return (name for name in names if not name.exists())
