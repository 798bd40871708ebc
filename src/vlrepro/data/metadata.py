"""Removes all from an image file that its pixels do not need, without compressing it again.

EXIF, XMP, IPTC, comments, thumbnails and whatever follows the picture can tell where it was taken,
by whom, and what was cropped away. The colour profile and the orientation stay. Pillow can only
save a file anew, which would change a JPEG's pixels, so the containers are taken apart here.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator

from PIL import ExifTags, Image

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # a restart marker is part of its scan
_JPEG_END, _JPEG_SCAN, _JPEG_COMMENT, _JPEG_APPLICATION = 0xD9, 0xDA, 0xFE, 0xE0
_PNG_NEEDED = b"IHDR PLTE IDAT IEND tRNS iCCP sRGB gAMA cHRM cICP sBIT acTL fcTL fdAT"
_WEBP_NEEDED = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 0x08, 0x04
_EXIF_START = b"Exif\0\0"
# What takes the place of a HEIF item that is no picture. Decoders check that EXIF is well-formed.
_HEIF_BLANKS = {b"Exif": b"\0\0\0\0MM\0*\0\0\0\x08", b"mime": b"", b"uri ": b"", b"iptc": b""}


def _exif(orientation: int) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes().removeprefix(_EXIF_START)


def _jpeg_segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def strip_jpeg(content: bytes, orientation: int) -> bytes:
    parts, at = [], 2
    while (found := _JPEG_MARKER.search(content, at)) and (marker := found[0][1]) != _JPEG_END:
        start = found.start()
        at = found.end() + int.from_bytes(content[start + 2 : start + 4])
        if marker == _JPEG_SCAN:
            following = _JPEG_MARKER.search(content, at)
            at = following.start() if following else len(content)
        if marker != _JPEG_COMMENT and marker & 0xF0 != _JPEG_APPLICATION:
            parts.append(content[start:at])
        elif (body := content[start + 4 : at]).startswith(b"JFIF\0"):
            parts.append(_jpeg_segment(marker, body[:12] + b"\0\0"))  # a thumbnail of no size
        elif marker == _JPEG_APPLICATION + 14 and body.startswith(b"Adobe"):  # the colour space
            parts.append(_jpeg_segment(marker, body[:12]))
        elif marker == _JPEG_APPLICATION + 2 and body.startswith(b"ICC_PROFILE\0"):
            parts.append(content[start:at])
    if orientation != 1:
        parts.insert(0, _jpeg_segment(_JPEG_APPLICATION + 1, _EXIF_START + _exif(orientation)))
    return b"".join([b"\xff\xd8", *parts, b"\xff\xd9"])


def strip_png(content: bytes, orientation: int) -> bytes:
    parts, at, kind = [content[:8]], 8, b""
    while at + 8 <= len(content) and kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", content, at)
        if kind in _PNG_NEEDED.split():
            parts.append(content[at : at + size + 12])
        at += size + 12
    if orientation != 1:
        chunk = b"eXIf" + _exif(orientation)
        parts.insert(2, (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    return b"".join(parts)


def strip_webp(content: bytes, orientation: int) -> bytes:
    chunks, at = bytearray(), 12
    while at + 8 <= min(len(content), 8 + int.from_bytes(content[4:8], "little")):
        kind, size = struct.unpack_from("<4sI", content, at)
        end = at + 8 + size + size % 2
        if kind in _WEBP_NEEDED:
            chunks += content[at:end]
        at = end
    if chunks.startswith(b"VP8X"):  # only this extended form has metadata
        chunks[8] &= ~(_WEBP_HAS_EXIF | _WEBP_HAS_XMP)
        if orientation != 1:
            chunks[8] |= _WEBP_HAS_EXIF
            exif = _exif(orientation)
            chunks += struct.pack("<4sI", b"EXIF", len(exif)) + exif
    return struct.pack("<4sI4s", b"RIFF", len(chunks) + 4, b"WEBP") + chunks


class _Box(io.BytesIO):
    """A box of ISO/IEC 14496-12, to be read from the start of its body."""

    def __init__(self, content: bytes, start: int) -> None:
        super().__init__(content)
        self.start = self.seek(start)
        size, self.kind = self.number(4), self.read(4)
        self.end = start + (self.number(8) if size == 1 else size or len(content) - start)
        self.body = self.tell()
        if not self.body <= self.end <= len(content):
            raise ValueError("a box does not fit its file")

    def number(self, size: int) -> int:
        if len(field := self.read(size)) < size:
            raise ValueError("a box ends early")
        return int.from_bytes(field)

    def version(self) -> int:
        return self.number(4) >> 24

    def children(self) -> Iterator["_Box"]:
        return _boxes(self.getvalue(), self.tell(), self.end)


def _boxes(content: bytes, start: int, end: int) -> Iterator[_Box]:
    while start + 8 <= end:
        yield (box := _Box(content, start))
        start = box.end


def _item_kinds(iinf: _Box) -> Iterator[tuple[int, bytes]]:
    iinf.number(4 if iinf.version() else 2)  # their count
    for entry in iinf.children():
        item, _protection = entry.number(4 if entry.version() > 2 else 2), entry.number(2)
        yield item, entry.read(4)


def _thumbnails(iref: _Box) -> Iterator[int]:
    size = 4 if iref.version() else 2
    return (reference.number(size) for reference in iref.children() if reference.kind == b"thmb")


def _item_extents(iloc: _Box, idat: _Box | None) -> Iterator[tuple[int, slice]]:
    """Where in the file each item's bytes lie, by section 8.11.3."""
    version = iloc.version()
    offset_size, length_size = divmod(iloc.number(1), 16)
    base_size, index_size = divmod(iloc.number(1), 16)
    id_size = 4 if version > 1 else 2
    for _ in range(iloc.number(id_size)):
        item, method = iloc.number(id_size), iloc.number(2 if version else 0) & 0xF
        _other_file, base = iloc.number(2), iloc.number(base_size)
        base += idat.body if idat and method == 1 else 0
        for _ in range(iloc.number(2)):
            iloc.number(index_size if version else 0)
            start, length = base + iloc.number(offset_size), iloc.number(length_size)
            yield item, slice(start, start + length if length else None)


def strip_heif(content: bytes) -> bytes:
    """Overwrite what is no picture with zeros, so that all offsets stay. AVIF is HEIF too.

    Its orientation is a property of the picture. Raises `ValueError` or `KeyError` for a file
    that has another structure, such as a film.
    """
    stripped, end, parts = bytearray(len(content)), 0, {}
    for box in _boxes(content, 0, len(content)):
        kept = box.end if box.kind in (b"ftyp", b"meta") else box.body
        stripped[box.start : kept] = content[box.start : kept]
        if box.kind == b"meta":
            box.version()
            parts = {child.kind: child for child in box.children()}
        elif box.kind not in (b"ftyp", b"mdat"):
            stripped[box.start + 4 : box.start + 8] = b"free"
        end = box.end
    kinds = dict(_item_kinds(parts[b"iinf"]))
    blanks = {item: _HEIF_BLANKS[kind] for item, kind in kinds.items() if kind in _HEIF_BLANKS}
    blanks |= dict.fromkeys(_thumbnails(parts[b"iref"]) if b"iref" in parts else [], b"")
    for item, extent in _item_extents(parts[b"iloc"], parts.get(b"idat")):
        old = content[extent]
        stripped[extent] = (
            blanks[item].ljust(len(old), b"\0")[: len(old)] if item in blanks else old
        )
    return bytes(stripped[:end])
