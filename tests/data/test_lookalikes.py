"""Which pictures count as copies."""

import gzip
import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

from pictures import photograph
from support import shared
from vlrepro.data.lookalikes import near_copies, sketch_file
from vlrepro.data.splits import components


def saved(image, kind="PNG", scale=1, quality=75):
    size = [round(scale * side) for side in image.size]
    image.resize(size).save(file := io.BytesIO(), kind, quality=quality)
    return file.getvalue()


@pytest.fixture
def families(tmp_path):
    def numbered(files):
        sketches = (sketch_file(file, (255, 255, 255)) for file in files)
        return components(len(files), near_copies(sketches, len(files), tmp_path))

    return numbered


def skier(skin, coat="red"):
    pen = ImageDraw.Draw(image := Image.new("RGB", (256, 256), "white"))
    pen.polygon([(60, 200), (128, 80), (200, 200)], coat, "black", 5)
    pen.ellipse((116, 56, 140, 80), skin, "black", 3)
    return image


def test_the_same_figure_in_another_colour_is_no_copy_but_its_smaller_jpeg_is(families):
    skins = "#fcea2b", "#fadcbc", "#debb90", "#c19a65"
    figures = [*map(skier, skins), skier(skins[0], "#008200")]  # as bright as red
    assert families([*map(saved, figures)]) == [0, 1, 2, 3, 4]
    twins = [saved(figures[3], "JPEG", 0.6, 50), saved(figures[4], "WEBP", 1.5)]
    assert families([saved(figures[3]), saved(figures[4]), *twins]) == [0, 1, 0, 1]


def test_two_crowds_of_close_copies_are_one_family(families):
    picture = photograph(0)
    brighter = picture.point(lambda level: level + 4)
    crowds = [saved(one, "JPEG", quality=q) for one in (picture, brighter) for q in range(80, 96)]
    assert families([*crowds, crowds[0], saved(photograph(1))]) == [0] * 33 + [1]


def test_real_photographs_find_their_twins_and_no_other(families):
    files = pq.read_table(shared("flickr8k") / "test-00000.parquet")["image"].to_pylist()[:150]
    ways = [("JPEG", 1, 30), ("JPEG", 0.6, 70), ("PNG", 0.4), ("WEBP", 2, 60), ("GIF", 0.9)]
    twins = [saved(Image.open(io.BytesIO(file)), *ways[n % 5]) for n, file in enumerate(files)]
    assert families(files + twins) == 2 * [*range(150)]


def test_handwritten_ones_are_no_copies_of_each_other(families):
    images, labels = (
        gzip.decompress((shared("mnist") / f"t10k-{name}-ubyte.gz").read_bytes())
        for name in ("images-idx3", "labels-idx1")
    )
    digits = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    ones = digits[np.frombuffer(labels, np.uint8, offset=8) == 1]
    assert len(set(families([saved(Image.fromarray(one)) for one in ones]))) == len(ones)
