"""Each reference over its hypothesis, error by error: as text, and as a figure."""

from collections.abc import Sequence

from PIL import Image, ImageDraw
from rich.cells import cell_len

from vlrepro.metrics.sentences import Edit
from vlrepro.plotting.figures import described, font_of, wrap

Aligned = tuple[str, Sequence[Edit]]  # a clip's name and its edits
_FILLS = {"C": "#f2f2f2", "S": "#f6d088", "I": "#a9d3f0", "D": "#f4b6b0"}
_LEGEND = {"C": "correct", "S": "substituted", "I": "inserted", "D": "deleted"}
_WIDTH, _LEFT, _MARGIN, _ROW = 900, 150, 10, 46


def as_text(clips: Sequence[Aligned]) -> str:
    lines = []
    for name, edits in clips:
        columns = [("REF:", "HYP:", "")]
        columns += [(e.reference or "*", e.hypothesis or "*", e.kind.strip("C")) for e in edits]
        padded = [
            [cell + " " * (max(map(cell_len, column)) - cell_len(cell)) for cell in column]
            for column in columns
        ]
        lines += [name, *(" ".join(row).rstrip() for row in zip(*padded, strict=True)), ""]
    return "\n".join(lines)


def alignment_sheet(clips: Sequence[Aligned], title: str) -> Image.Image:
    font, heading = font_of(12), wrap(title, font_of(12), _WIDTH - 2 * _MARGIN)
    top = 16 * len(heading) + 2 * _MARGIN
    rows = 1 + sum(len(edits) + 1 for _, edits in clips)  # at most; it is cropped at the end
    sheet = Image.new("RGB", (_WIDTH, top + rows * _ROW), "white")
    pen = ImageDraw.Draw(sheet)
    pen.multiline_text((_MARGIN, _MARGIN), "\n".join(heading), "#666666", font)
    legend = [Edit(kind, name, "") for kind, name in _LEGEND.items()]
    for name, edits in [("Label above, reading below", legend), *clips]:
        label = "\n".join(wrap(name, font, _LEFT - 2 * _MARGIN, 2))
        pen.multiline_text((_MARGIN, top + 4), label, "#666666", font)
        left: float = _LEFT
        for edit in edits:
            width = max(map(font.getlength, edit[1:])) + 12
            if left > _LEFT and left + width > _WIDTH - _MARGIN:
                left, top = _LEFT, top + _ROW - 6
            pen.rectangle((left, top, left + width - 2, top + _ROW - 9), _FILLS[edit.kind])
            pen.multiline_text((left + 5, top + 3), "\n".join(edit[1:]), "#1a1a1a", font, spacing=5)
            left += width
        top += _ROW
    labels = (" ".join(edit.reference for edit in edits) for _, edits in clips)
    return described(sheet.crop((0, 0, _WIDTH, top)), [title, *labels])
