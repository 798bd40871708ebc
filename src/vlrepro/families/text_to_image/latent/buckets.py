"""Aspect-ratio buckets: a few shapes of about one area, so that an image is hardly cropped."""

import math

from vlrepro.families.text_to_image.latent.settings import BucketSettings

Shape = tuple[int, int]  # height and width


def bucket_shapes(side: int, settings: BucketSettings) -> list[Shape]:
    """List the square, then each shorter side with the longer one that best keeps the area."""
    step = settings.step
    shapes = [(side, side)]
    for short in range(side - step, 0, -step):
        long = round(side**2 / short / step) * step
        if long / short <= settings.max_aspect:
            shapes += [(short, long), (long, short)]
    return shapes


def nearest_shape(height: int, width: int, shapes: list[Shape]) -> Shape:
    """Return the shape whose aspect ratio is nearest to an image's."""
    return min(shapes, key=lambda shape: abs(math.log(shape[0] * width / (shape[1] * height))))
