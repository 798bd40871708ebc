"""Generated pictures for the tests of copies."""

import numpy as np
from PIL import Image


def photograph(seed, size=(128, 96)):
    """Smooth random colours, with texture all over as a photograph has it."""
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size)
