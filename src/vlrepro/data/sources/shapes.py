"""`generated-shapes`: a hundred tiny images of a coloured square, for the `tiny` presets."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from vlrepro.data.rows import Row, Source

_COUNT, _SIDE, _SQUARE = 100, 16, 6
_COLOURS = {"red": (220, 40, 40), "green": (40, 180, 70), "blue": (50, 80, 220)}
_SHAPES = (_SIDE, _SIDE), (_SIDE, 4 * _SIDE), (4 * _SIDE, _SIDE)  # square, wide and tall


def _rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for number in range(_COUNT):
        colour = list(_COLOURS)[number % 3]
        height, width = _SHAPES[number // 3 % 3]
        pixels = rng.integers(200, 256, (height, width, 3), dtype=np.uint8)
        # The square lies in the middle part, which a crop keeps.
        row, column = rng.integers(0, _SIDE - _SQUARE, 2)
        top, left = row + (height - _SIDE) // 2, column + (width - _SIDE) // 2
        pixels[top : top + _SQUARE, left : left + _SQUARE] = _COLOURS[colour]
        file, name = io.BytesIO(), f"{number}.png"
        Image.fromarray(pixels).save(file, "PNG")
        yield Row(name, name, file.getvalue(), (f"{colour} square at {row} {column}",))


def read_shapes() -> Source:
    about = "Generated images of a coloured square on noise."
    return Source([about], _rows, credit=about)
