"""An image's regions: the whole of it, then each object's box."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.families.reasoning.questions import shown, wrong

BACKGROUND = (255, 255, 255)  # behind transparency and padding


def read_boxes(boxes: Any, size: tuple[int, int], place: str) -> np.ndarray:
    """(1 + objects, 5): left, top, right and bottom as shares of `size`, and the confidence."""
    if not isinstance(boxes, list):
        raise wrong(place, f"boxes is {shown(boxes)}, not a list")
    rows = [[0, 0, *size, 1]]
    for number, box in enumerate(boxes):
        is_list = isinstance(box, list) and len(box) in (4, 5)
        if not (is_list and all(type(n) in (int, float) and abs(n) < 1e9 for n in box)):
            raise wrong(place, f"box {number} is {shown(box)}, not four or five numbers")
        left, top, right, bottom = box[:4]
        if right < left or bottom < top:
            fix = "Give left, top, right and bottom, not a width and a height."
            raise wrong(place, f"box {number}, {shown(box)}, ends before it starts", fix)
        if left > size[0] or top > size[1] or min(right, bottom) < 0:
            raise wrong(place, f"box {number} lies outside the {size[0]} by {size[1]} image")
        rows.append([*box, 1][:5])
    values = np.array(rows, dtype=np.float64)
    if len(boxes) and min(size) > 8 and values[1:, :4].max() <= 1 and values[1:, :4].any():
        raise wrong(place, "every box lies within the first pixel", "Give pixels, not shares.")
    values[:, :4] = (values[:, :4] / [*size, *size]).clip(0, 1)
    return values.astype(np.float32)


def crops(image: Image.Image, boxes: np.ndarray) -> Iterator[Image.Image]:
    """Each of at least one pixel."""

    def span(start: float, end: float, length: int) -> tuple[int, int]:
        first = min(math.floor(round(start * length, 2)), length - 1)
        return first, max(math.ceil(round(end * length, 2)), first + 1)

    for x1, y1, x2, y2, _ in boxes.tolist():
        (left, right), (top, bottom) = span(x1, x2, image.width), span(y1, y2, image.height)
        yield image.crop((left, top, right, bottom))
