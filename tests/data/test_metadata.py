"""Stored pictures say nothing of where they were taken or by whom, and keep their pixels."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from sources import Collected, settings, write
from vlrepro.data.images import accept, decode

SECRET = b"Ann's house"
XMP = b'<x:xmpmeta><rdf:Description exif:GPSLatitude="%s" %%s/></x:xmpmeta>' % SECRET
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
DATA = settings()


def noise(width=24, height=16, mode="RGB"):
    pixels = np.random.default_rng(width).integers(256, size=(height, width, 4), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photograph(kind, mode="RGB", **options):
    """Turned by its tag, with the secret in every place that the format has."""
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, SECRET.decode()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 2.0)}
    text.add_text("Location", SECRET.decode())
    options = {"exif": exif.tobytes(), "xmp": XMP % b"", "pnginfo": text, **options}
    return saved(noise(mode=mode), kind, comment=SECRET, **options) + b"\0\0\0\x13sefd" + SECRET


@pytest.mark.parametrize(
    ("kind", "options", "stored_as"),
    [
        ("JPEG", {"icc_profile": PROFILE}, "JPEG"),
        ("JPEG", {"progressive": True, "restart_marker_blocks": 1}, "JPEG"),
        ("JPEG", {"mode": "CMYK"}, "JPEG"),
        ("JPEG", {"keep_rgb": True}, "JPEG"),
        ("JPEG", {"exif": b"", "xmp": XMP % b'tiff:Orientation="8"'}, "JPEG"),
        ("MPO", {"save_all": True, "append_images": [noise(8, 8)]}, "JPEG"),
        ("PNG", {"mode": "RGBA", "icc_profile": PROFILE}, "PNG"),
        ("WEBP", {"mode": "RGBA", "icc_profile": PROFILE}, "WEBP"),
        ("WEBP", {"lossless": True}, "WEBP"),
        ("HEIF", {"mode": "RGBA"}, "HEIF"),
        ("AVIF", {}, "AVIF"),
        ("TIFF", {"mode": "RGBA"}, "PNG"),
        ("GIF", {}, "PNG"),
    ],
)
def test_metadata_goes_and_the_pixels_stay(kind, options, stored_as):
    content = photograph(kind, **options)
    accepted = accept(content, DATA)
    stored = Image.open(io.BytesIO(accepted.content))
    assert SECRET not in accepted.content
    assert stored.getexif().keys() <= {ExifTags.Base.Orientation}
    assert stored.format == stored_as
    assert stored.info.get("icc_profile") == options.get("icc_profile")
    np.testing.assert_array_equal(decode(accepted.content), decode(content))
    assert accept(accepted.content, DATA).image_id == accepted.image_id


def test_a_thumbnail_goes_since_it_may_show_what_was_cropped():
    small, whole = saved(noise(8, 8), "JPEG"), saved(noise(), "JPEG")
    extension = b"\xff\xe0" + (len(small) + 8).to_bytes(2) + b"JFXX\0\x10" + small
    assert accept(whole[:20] + extension + whole[20:], DATA).content == whole
    content = saved(noise(96, 64), "HEIF", thumbnails=[32])
    stored = accept(content, DATA).content
    assert len(stored) == len(content)
    assert stored.count(0) - content.count(0) > 100


def test_a_shrunk_picture_has_none_either():
    assert SECRET not in accept(photograph("JPEG"), settings(shrink_to=8, image_size=8)).content


def test_none_reaches_the_raw_data(tmp_path):
    source = write(tmp_path / "source", {"a.jpg": photograph("JPEG"), "a.txt": "a house"})
    Collected(source, folder=tmp_path)
    assert not any(SECRET in path.read_bytes() for path in (tmp_path / "raw").iterdir())
    assert SECRET in (source / "a.jpg").read_bytes()
