import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from resize_right import resize as resize_right

from support import flat, image_bytes, shared
from vlrepro.data.images import decode
from vlrepro.data.resize import resize, to_pixels, to_square, to_unit
from vlrepro.data.source import Rejected


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("L", 90, "PNG", (90, 90, 90)),
        ("1", 1, "BMP", (255, 255, 255)),
        ("I;16", 257 * 90, "PNG", (90, 90, 90)),
        ("CMYK", (255, 0, 0, 0), "TIFF", (0, 255, 255)),
        ("P", (9, 80, 200), "GIF", (9, 80, 200)),
        ("RGBA", (0, 0, 200, 0), "PNG", (255, 255, 255)),
        ("RGBA", (0, 0, 200, 128), "PNG", (127, 127, 227)),
        ("RGBA", (0, 0, 200, 255), "PNG", (0, 0, 200)),
        ("LA", (0, 128), "PNG", (127, 127, 127)),
    ],
)
def test_every_mode_becomes_rgb_on_white(mode, colour, kind, expected):
    assert (
        decode(image_bytes(Image.new(mode, (3, 2), colour), kind)) == flat(expected, 2, 3)
    ).all()


@pytest.mark.parametrize(
    ("mode", "colour", "key"), [("P", (9, 9, 9), 0), ("I;16", 700, 700), ("L", 7, 7)]
)
def test_a_transparent_colour_becomes_white(mode, colour, key):
    assert (decode(image_bytes(Image.new(mode, (2, 2), colour), transparency=key)) == 255).all()


def test_broken_files_are_rejected_with_a_reason():
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    with pytest.raises(Rejected, match="damaged image"):
        decode(image_bytes(Image.fromarray(noise), "JPEG")[:1500])
    with pytest.raises(Rejected, match="not an image"):
        decode(b"<html>")


def test_photographs_are_turned_upright():
    folder = shared("images/exif")
    for name in ("Landscape", "Portrait"):
        upright = decode((folder / f"{name}_1.jpg").read_bytes()).astype(int)
        for tag in range(9):
            assert np.abs(decode((folder / f"{name}_{tag}.jpg").read_bytes()) - upright).mean() < 8


def test_all_of_pngsuite_decodes():
    images = {
        path.stem: decode(path.read_bytes()) for path in shared("images/pngsuite").glob("*.png")
    }
    assert len(images) == 161
    assert {(image.dtype.name, image.shape[2]) for image in images.values()} == {("uint8", 3)}
    assert (images["basn0g16"] == 255).mean() < 0.05


def test_resizing_is_resize_rights():
    images = torch.rand(2, 3, 40, 24, generator=torch.Generator().manual_seed(0)) * 2 - 1
    for size in [(16, 10), (64, 50)]:
        expected = resize_right(images, out_shape=size, pad_mode="reflect").clamp(-1, 1)
        torch.testing.assert_close(resize(images, *size), expected, atol=1e-4, rtol=0)


@given(st.integers(0, 255), st.integers(1, 90), st.integers(1, 90), st.integers(4, 40))
def test_a_flat_image_keeps_its_colour_to_the_borders(grey, height, width, side):
    assert (to_square(flat(grey, height, width), side, "crop") == flat(grey, side)).all()


def test_scaling_is_fixed_and_loses_nothing():
    pixels = torch.arange(256, dtype=torch.uint8).view(16, 16, 1).expand(16, 16, 3)
    assert (to_unit(pixels).min(), to_unit(pixels).max()) == (-1, 1)
    assert (to_pixels(to_unit(pixels)) == pixels.numpy()).all()


@pytest.mark.parametrize("scale", [1, 9])
@pytest.mark.parametrize(("fit", "side"), [("crop", 16), ("pad", 8)])
def test_a_square_stays_square(fit, side, scale):
    wide = flat(255, 64, 128)
    wide[16:48, 48:80] = 0
    dark = to_square(wide.repeat(scale, 0).repeat(scale, 1), 32, fit)[..., 0] < 128
    assert dark.any(0).sum() == dark.any(1).sum() == side
