"""How many twins of photographs are found, and how the search grows with the number of pictures.

python benchmarks/copies.py FOLDER    # of distinct JPEG photographs
"""

import io
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from vlrepro.data.lookalikes import near_copies, sketch, sketch_file
from vlrepro.data.preparation import split_draw
from vlrepro.data.splits import Item, components, hold_out

SCALES = 0.3, 0.45, 0.6, 0.85, 1, 1.7
FORMATS = [("PNG", 0), ("GIF", 0), ("WEBP", 25), ("AVIF", 45)] + [
    ("JPEG", q) for q in (15, 30, 60, 90)
]
FILTERS = [Image.Resampling[name] for name in ("BICUBIC", "BOX", "HAMMING", "LANCZOS")]
WHITE, SCRATCH = (255, 255, 255), Path(tempfile.gettempdir())


def twin(image: Image.Image, number: int, scale: float, kind: str, quality: int) -> np.ndarray:
    size = round(scale * image.width), round(scale * image.height)
    resized = image.resize(size, FILTERS[number % len(FILTERS)])
    resized.save(file := io.BytesIO(), kind, quality=quality, speed=10)
    return sketch_file(file.getvalue(), WHITE)


def report_twins(paths: list[Path]) -> None:
    originals = [sketch_file(path.read_bytes(), WHITE) for path in paths]
    images, count = [Image.open(path).convert("RGB") for path in paths], len(paths)
    for scale, (kind, quality) in product(SCALES, FORMATS):
        twins = [twin(image, n, scale, kind, quality) for n, image in enumerate(images)]
        pairs = near_copies(originals + twins, 2 * count, SCRATCH)
        first, second = np.reshape(components(2 * count, pairs), (2, count))
        missed, merged = (first != second).sum(), count - len({*first})
        print(f"scale {scale}, {kind} {quality}: {missed} of {count} missed, {merged} merged")


def mosaics(paths: list[Path], count: int) -> Iterator[np.ndarray]:
    """Generates distinct pictures, each of a quarter of four photographs."""
    photographs = np.stack([Image.open(path).convert("RGB").resize((32, 32)) for path in paths])
    for rows in np.random.default_rng(0).integers(len(paths), size=(count, 4)):
        a, b, c, d = photographs[rows]
        pixels = np.block([[[a[:16, :16]], [b[:16, 16:]]], [[c[16:, :16]], [d[16:, 16:]]]])
        yield sketch(Image.fromarray(pixels), b"")


def report_growth(paths: list[Path]) -> None:
    for count in (10**4, 10**5, 10**6):
        start = time.process_time()
        pairs = near_copies(mosaics(paths, count), count, SCRATCH)
        items = [Item(str(number)) for number in range(count)]
        held = hold_out(items, {"valid": 0.05, "test": 0.1}, split_draw(0), pairs)
        seconds, largest = time.process_time() - start, max(held.kept_together, default=1)
        print(f"{count} generated pictures: {seconds:.1f} CPU seconds, largest family {largest}")


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.jpg"))
    report_twins(files[:150])
    report_growth(files)
