"""Contact sheets with labels in plain text, and how every figure is saved."""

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
_GAP, _LINE = 8, 15
_INK, _FAINT, _FRAME = "#1a1a1a", "#666666", "#dddddd"
_Font = ImageFont.FreeTypeFont


@dataclass(frozen=True)
class Tile:
    """A caption over a row of pictures, each with a short name under it."""

    caption: str
    pictures: Sequence[tuple[str, Image.Image | np.ndarray]]


@cache
def font_of(points: int) -> _Font:
    """Matplotlib's DejaVu: it covers far more scripts than Pillow's font, on every machine."""
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, points, layout_engine=ImageFont.Layout.BASIC)


def wrap(text: str, font: _Font, width: int, most_lines: int = 4) -> list[str]:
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


def contact_sheet(cards: Sequence[Tile], title: str, width: int = 1200) -> Image.Image:
    """Pictures of one shape. Small ones are enlarged unsmoothed, so that every pixel shows."""
    rows = [[(name, Image.fromarray(np.asarray(p))) for name, p in card.pictures] for card in cards]
    largest = max((picture.size for row in rows for _, picture in row), key=max)
    side, tall = (length * max(1, 128 // max(largest)) for length in largest)
    card_width = max(map(len, rows)) * (side + 2)
    columns = min(len(cards), max(1, width // (card_width + 2 * _GAP)))
    font, small_font = font_of(12), font_of(11)
    captions = [wrap(card.caption, font, card_width) for card in cards]
    caption_height = max(map(len, captions)) * _LINE + 3
    cell_width, cell_height = card_width + 2 * _GAP, caption_height + tall + _LINE + 2 * _GAP
    heading = wrap(title, font, columns * cell_width - 2 * _GAP)
    margin = len(heading) * _LINE + 3 * _GAP
    height = margin + -(-len(cards) // columns) * cell_height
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
            sheet.paste(picture.resize((side, tall), Image.Resampling.NEAREST), (left + 1, top + 1))
            pen.rectangle((left, top, left + side + 1, top + tall + 1), outline=_FRAME)
            pen.text((left + side / 2, top + tall + 4), name, _FAINT, small_font, anchor="ma")
            left += side + 1
    return described(sheet, [title, *(card.caption for card in cards)])


def grid_sheet(
    rows: Sequence[tuple[str, Sequence[np.ndarray] | np.ndarray]], title: str
) -> Image.Image:
    """Rows of square pictures of one size, each row with a label to its left."""
    font, original = font_of(12), len(rows[0][1][0])
    side, left = original * max(1, 64 // original), _GAP + 110 * any(label for label, _ in rows)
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
    """A figure's words, a line each. Its file keeps them, for a report's captions."""
    return "\n".join(dict.fromkeys(filter(None, (" ".join(text.split()) for text in texts))))


def described(image: Image.Image, texts: Iterable[str]) -> Image.Image:
    image.info[DESCRIPTION] = description(texts)
    return image


def save_figure(image: Image.Image, path: Path) -> None:
    notes = PngInfo()
    notes.add_itxt(DESCRIPTION, image.info.get(DESCRIPTION, ""))
    with atomic_write(path) as file:
        image.save(file, "PNG", pnginfo=notes)


def save_plot(figure: "Figure", path: Path, dpi: int, texts: Iterable[str] = ()) -> None:
    """As PNG or PDF, without a date or a version, so that equal figures are equal files."""
    kind, words = path.suffix[1:], description(texts)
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
