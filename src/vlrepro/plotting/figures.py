"""Contact sheets with labels in plain text, and how every figure is saved."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from vlrepro.io.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DESCRIPTION = "Description"
PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
_GAP, _LINE = 8, 15  # in pixels: a margin, and the height of a line of text
_INK, _FAINT, _FRAME = "#1a1a1a", "#666666", "#dddddd"
_Font = ImageFont.FreeTypeFont


@dataclass(frozen=True)
class Tile:
    """A caption over a row of pictures, each with a short name under it."""

    caption: str
    pictures: Sequence[tuple[str, Image.Image | np.ndarray]]


@cache
def font_of(points: int) -> _Font:
    """Load Matplotlib's DejaVu, which every machine has, with more scripts than Pillow's font."""
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, points, layout_engine=ImageFont.Layout.BASIC)


def wrap(text: str, font: _Font, width: int, most_lines: int = 4) -> list[str]:
    """Break text into lines of at most `width` pixels. An ellipsis marks what is cut off."""
    lines: list[str] = []
    rest = " ".join(text.split())
    while rest and len(lines) < most_lines:
        end = min(len(rest), width)
        while end > 1 and font.getlength(rest[:end]) > width:
            end -= 1
        if end < len(rest) and " " in rest[: end + 1]:
            end = rest.rindex(" ", 0, end + 1)
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    if rest:
        lines[-1] = lines[-1][:-1] + "…"
    return lines


def contact_sheet(tiles: Sequence[Tile], title: str, width: int = 1200) -> Image.Image:
    """Lay out tiles in rows, under a title, in about `width` pixels.

    All pictures take the size of the largest. Small ones are scaled up without smoothing.
    """
    rows = [[(name, Image.fromarray(np.asarray(p))) for name, p in tile.pictures] for tile in tiles]
    largest = max((picture.size for row in rows for _, picture in row), key=max)
    zoom = max(1, 128 // max(largest))
    picture_width, picture_height = largest[0] * zoom, largest[1] * zoom
    tile_width = max(map(len, rows)) * (picture_width + 2)
    cell_width = tile_width + 2 * _GAP
    columns = min(len(tiles), max(1, width // cell_width))
    font, small_font = font_of(12), font_of(11)
    captions = [wrap(tile.caption, font, tile_width) for tile in tiles]
    caption_height = max(map(len, captions)) * _LINE + 3
    cell_height = caption_height + picture_height + _LINE + 2 * _GAP
    heading = wrap(title, font, columns * cell_width - 2 * _GAP)
    margin = len(heading) * _LINE + 3 * _GAP
    height = margin + math.ceil(len(tiles) / columns) * cell_height
    sheet = Image.new("RGB", (columns * cell_width, height), "white")
    pen = ImageDraw.Draw(sheet)
    for number, line in enumerate(heading):
        pen.text((_GAP, _GAP + number * _LINE), line, _FAINT, font)
    for index, (caption, row) in enumerate(zip(captions, rows, strict=True)):
        left = index % columns * cell_width + _GAP
        top = margin + index // columns * cell_height + caption_height
        for number, line in enumerate(reversed(caption), start=1):
            pen.text((left, top - 3 - number * _LINE), line, _INK, font)
        for name, picture in row:
            right, bottom = left + picture_width + 1, top + picture_height + 1
            scaled = picture.resize((picture_width, picture_height), Image.Resampling.NEAREST)
            sheet.paste(scaled, (left + 1, top + 1))
            pen.rectangle((left, top, right, bottom), outline=_FRAME)
            pen.text((left + picture_width / 2, bottom + 3), name, _FAINT, small_font, anchor="ma")
            left = right
    return described(sheet, [title, *(tile.caption for tile in tiles)])


def grid_sheet(
    rows: Sequence[tuple[str, Sequence[np.ndarray] | np.ndarray]], title: str
) -> Image.Image:
    """Lay out rows of square pictures of one size, each row with a label to its left."""
    font = font_of(12)
    _, first_row = rows[0]
    original = len(first_row[0])
    side = original * max(1, 64 // original)
    left = _GAP + 110 if any(label for label, _ in rows) else _GAP
    width = max(left + max(len(row) for _, row in rows) * (side + 2) + _GAP, 480)
    heading = wrap(title, font, width - 2 * _GAP)
    top = len(heading) * _LINE + 2 * _GAP
    sheet = Image.new("RGB", (width, top + len(rows) * (side + 2) + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    pen.multiline_text((_GAP, _GAP), "\n".join(heading), _FAINT, font, spacing=3)
    for label, row in rows:
        lines = "\n".join(wrap(label, font, left - 2 * _GAP))
        pen.multiline_text((_GAP, top + side / 2), lines, _INK, font, anchor="lm", spacing=3)
        for number, pixels in enumerate(row):
            picture = Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST)
            sheet.paste(picture, (left + number * (side + 2), top))
        top += side + 2
    return described(sheet, [title, *(label for label, _ in rows)])


def description(texts: Iterable[str]) -> str:
    """Join a figure's distinct texts, one on each line. Its file keeps them for a report."""
    lines = (" ".join(text.split()) for text in texts)
    return "\n".join(dict.fromkeys(line for line in lines if line))


def described(image: Image.Image, texts: Iterable[str]) -> Image.Image:
    """Attach the `description` of these texts to an image, and return the image."""
    image.info[DESCRIPTION] = description(texts)
    return image


def save_figure(image: Image.Image, path: Path) -> None:
    """Save an image as a PNG that keeps its description."""
    notes = PngInfo()
    notes.add_itxt(DESCRIPTION, image.info.get(DESCRIPTION, ""))
    with atomic_write(path) as file:
        image.save(file, "PNG", pnginfo=notes)


def save_plot(figure: "Figure", path: Path, dpi: int, texts: Iterable[str] = ()) -> None:
    """Save a plot as PNG or PDF, without a date or version, so that equal plots are equal files."""
    kind = path.suffix[1:]
    words = description(texts)
    metadata: dict[str, str | None] = {"Software": None, DESCRIPTION: words}
    if kind == "pdf":
        metadata = {"Creator": None, "Producer": None, "CreationDate": None, "Subject": words}
    with (
        atomic_write(path) as file,
        warnings.catch_warnings(),
        matplotlib.rc_context({"pdf.fonttype": 42}),  # publishers refuse Type 3 fonts
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=dpi, metadata=metadata)
