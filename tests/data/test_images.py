import hashlib
import io
import struct
import zlib

import numpy as np
import png
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin
from resize_right import resize as resize_right

from sources import settings
from support import flat, image_bytes, shared
from vlrepro.data import images
from vlrepro.data.rows import Rejected
from vlrepro.nn.resize import resize, to_pixels, to_square, to_unit

WHITE = (255, 255, 255)


def decode(content, *options):
    return np.asarray(images.decode(content, *options))


def square(pixels, side, fit, background=WHITE):
    return to_square(Image.fromarray(pixels), side, fit, background)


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
    with pytest.raises(Rejected, match="a web page"):
        decode(b"\n<!DOCTYPE HTML>")
    with pytest.raises(Rejected, match="not an image in a supported format"):
        decode(b"")


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]), st.randoms(use_true_random=False))
def test_a_mangled_file_decodes_or_is_rejected(kind, random):
    content = bytearray(image_bytes(Image.fromarray(flat((9, 80, 200))), kind))
    content[random.randrange(len(content))] ^= 1
    try:
        pixels = decode(bytes(content[: random.randint(1, 2 * len(content))]))
    except Rejected:
        return
    assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "HEIF"])
def test_every_format_decodes(kind):
    pixels = decode(image_bytes(Image.fromarray(flat((200, 30, 90))), kind))
    assert np.abs(pixels - np.array([200, 30, 90])).max() <= 3


def test_too_many_pixels_are_refused_from_the_header():
    small = image_bytes(Image.new("1", (8, 8)))
    header = b"IHDR" + struct.pack(">II", 16001, 16000) + small[24:29]
    with pytest.raises(Rejected, match="too many pixels"):
        decode(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


@pytest.mark.parametrize(
    ("grey", "bits", "key", "row"),
    [
        (True, 2, 1, [1, 0]),
        (True, 4, 7, [7, 0]),
        (True, 16, 700, [700, 0]),
        (False, 16, (0x1200, 0x3400, 0x5600), [0x1200, 0x3400, 0x5600, 0, 0, 0]),
    ],
)
def test_a_transparent_colour_is_found_at_every_depth(grey, bits, key, row):
    file = io.BytesIO()
    png.Writer(2, 1, greyscale=grey, bitdepth=bits, transparent=key).write(file, [row])
    assert decode(file.getvalue(), (0, 255, 0)).tolist() == [[[0, 255, 0], [0, 0, 0]]]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_every_format_is_turned_once(kind):
    exif, left_dark = Image.Exif(), flat(255, 16, 32)
    exif[274], left_dark[:, :16] = 6, 0
    pixels = decode(image_bytes(Image.fromarray(left_dark), kind, exif=exif.tobytes()))
    assert pixels.shape == (32, 16, 3)
    assert pixels[:12].max() < 20 < 235 < pixels[20:].min()


def test_shrinking_keeps_the_shape_and_the_id():
    content = image_bytes(Image.fromarray(flat(90, 200, 300)))
    whole, shrunk = (images.accept(content, settings(shrink_to=side)) for side in (200, 100))
    assert whole.content == content
    assert (decode(shrunk.content) == flat(90, 100, 150)).all()
    assert (shrunk.image_id, shrunk.sha256) == (whole.image_id, whole.sha256)
    with pytest.raises(Rejected, match="min_side"):
        images.accept(content, settings(min_side=201))


def test_padding_has_the_background_colour():
    padded = square(flat(9, 10, 40), 8, "pad", (1, 2, 3))
    assert (padded[0, 0].tolist(), padded[4, 0].tolist()) == ([1, 2, 3], [9, 9, 9])


def test_photographs_are_turned_upright():
    folder = shared("images/exif")
    for name in ("Landscape", "Portrait"):
        upright = decode((folder / f"{name}_1.jpg").read_bytes()).astype(int)
        for tag in range(9):
            assert np.abs(decode((folder / f"{name}_{tag}.jpg").read_bytes()) - upright).mean() < 8


def test_all_of_pngsuite_agrees_with_another_decoder():
    paths = sorted(shared("images/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # only a hint, which viewers ignore
        width, height, rows, info = reader.asRGBA()
        rgba = np.array(list(rows)).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        colour, alpha = rgba[..., :3], rgba[..., 3:]
        expected = 255 * (colour * alpha + np.array([1, 0, 1]) * (1 - alpha))
        assert np.abs(decode(path.read_bytes(), (255, 0, 255)) - expected).max() < 1.5, path.name


def test_resizing_is_resize_rights():
    batch = torch.rand(2, 3, 40, 24, generator=torch.Generator().manual_seed(0)) * 2 - 1
    for size in [(16, 10), (64, 50)]:
        expected = resize_right(batch, out_shape=size, pad_mode="reflect").clamp(-1, 1)
        torch.testing.assert_close(resize(batch, *size), expected, atol=1e-4, rtol=0)


@given(st.integers(0, 255), st.integers(1, 90), st.integers(1, 90), st.integers(4, 40))
def test_a_flat_image_keeps_its_colour_to_the_borders(grey, height, width, side):
    assert (square(flat(grey, height, width), side, "crop") == flat(grey, side)).all()


def test_scaling_is_fixed_and_loses_nothing():
    pixels = torch.arange(256, dtype=torch.uint8).view(16, 16, 1).expand(16, 16, 3)
    assert (to_unit(pixels).min(), to_unit(pixels).max()) == (-1, 1)
    assert (to_pixels(to_unit(pixels)) == pixels.numpy()).all()


@pytest.mark.parametrize("scale", [1, 9])
@pytest.mark.parametrize(("fit", "side"), [("crop", 16), ("pad", 8)])
def test_a_square_stays_square(fit, side, scale):
    wide = flat(255, 64, 128)
    wide[16:48, 48:80] = 0
    dark = square(wide.repeat(scale, 0).repeat(scale, 1), 32, fit)[..., 0] < 128
    assert dark.any(0).sum() == dark.any(1).sum() == side


def profile(gamma):
    """sRGB's, with one power for its curves."""
    content = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    if gamma:
        at = content.index(b"para")
        content[at + 8 : at + 16] = struct.pack(">HHI", 0, 0, gamma << 16)
    return bytes(content)


@pytest.mark.parametrize(
    ("mode", "colour", "embedded", "grey"),
    [
        ("RGB", (55,) * 3, profile(1), 128),
        ("RGBA", (55, 55, 55, 128), profile(1), 191),
        ("RGB", (55,) * 3, profile(None), 55),
        ("RGB", (55,) * 3, b"broken", 55),
    ],
    ids=["linear", "transparent", "sRGB", "broken"],
)
def test_a_colour_profile_is_converted_to_srgb(mode, colour, embedded, grey):
    assert (
        decode(image_bytes(Image.new(mode, (2, 2), colour), icc_profile=embedded)) == grey
    ).all()


def test_a_png_may_hold_megabytes_of_text():
    (text := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 3_000_000, zip=True)
    assert (decode(image_bytes(Image.new("L", (2, 2), 7), pnginfo=text)) == 7).all()


def test_strips_change_neither_the_pixels_nor_the_images_id(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (11, 7, 4), dtype=np.uint8)
    content = image_bytes(Image.fromarray(noise))
    whole = decode(content)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 21)
    assert (decode(content) == whole).all()
    image_id = hashlib.sha256(b"(11, 7, 3)" + whole.tobytes()).hexdigest()
    assert images.accept(content, settings()).image_id == image_id
