"""An image beside its captions' trees, with each word shaded by how much it surprises the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path as Curve

from vlrepro.families.captioner.reader import Reading
from vlrepro.families.captioner.trees import ROOT, Order
from vlrepro.plotting.figures import save_plot

# In inches, as are all positions.
_PICTURE, _MARGIN, _LETTER, _WORDS, _LEVEL, _GAP = 1.5, 1.15, 0.085, 0.46, 0.17, 0.22
_DARKEST = 8  # the surprise, in nats, that gets the full shade
_MOST_CAPTIONS, _MOST_WORDS, _LONGEST_WORD = 8, 40, 20
_FAINT = "#666666"


@dataclass(frozen=True)
class Line:
    name: str
    words: list[str]
    heads: list[int]
    labels: list[str]
    log_probs: list[float]
    total: float

    @property
    def widths(self) -> np.ndarray:
        return np.array([max(len(word), 5) * _LETTER + 0.1 for word in self.words])

    @property
    def levels(self) -> dict[int, int]:
        """For each word with a head, how high its arc must be to clear those under it."""
        spans = {n: sorted((n, head)) for n, head in enumerate(self.heads) if head != ROOT}
        levels: dict[int, int] = {}
        for word, (start, end) in sorted(spans.items(), key=lambda s: s[1][1] - s[1][0]):
            under = [levels[n] for n in levels if start <= spans[n][0] and spans[n][1] <= end]
            levels[word] = 1 + max(under, default=0)
        return levels

    @property
    def height(self) -> float:
        return _WORDS + _LEVEL * max(self.levels.values(), default=0) + 0.1


@dataclass(frozen=True)
class Panel:
    title: str
    pixels: np.ndarray
    lines: list[Line]

    @property
    def height(self) -> float:
        return max(_PICTURE, sum(line.height for line in self.lines)) + 2 * _GAP


def _line(name: str, reading: Reading, per_token: np.ndarray, order: Order) -> Line:
    """The arcs are those that the decoder follows, which are the parser's only in tree order."""
    sums = reading.per_word(per_token)[:_MOST_WORDS]
    words = reading.words[: len(sums)]
    heads = {
        "tree": [word.head if word.head < len(words) else ROOT for word in words],
        "sequential": list(range(-1, len(words) - 1)),
        "parallel": [ROOT] * len(words),
    }[order]
    texts = [
        w.text if len(w.text) <= _LONGEST_WORD else w.text[:_LONGEST_WORD] + "…" for w in words
    ]
    labels = [word.label if order == "tree" else "" for word in words]
    return Line(name, texts, heads, labels, sums.tolist(), float(per_token.sum()))


def panel_of(
    title: str,
    pixels: np.ndarray,
    names: Sequence[str],
    readings: Sequence[Reading],
    log_probs: Sequence[np.ndarray],
    order: Order,
) -> Panel:
    """Of many captions, it shows the first and the best others."""
    best = sorted(range(1, len(names)), key=lambda number: -log_probs[number].sum())
    shown = sorted([0, *best[: _MOST_CAPTIONS - 1]])
    return Panel(title, pixels, [_line(names[n], readings[n], log_probs[n], order) for n in shown])


def _write(axes: Axes, x: float, y: float, text: str, size: float, **style: object) -> None:
    shown = "".join(letter if letter.isprintable() else "\ufffd" for letter in text)
    axes.text(x, y, shown, {"va": "center", **style}, fontsize=size, parse_math=False)


def _draw_line(axes: Axes, line: Line, bottom: float, is_best: bool) -> None:
    weight = "bold" if is_best else "normal"
    _write(axes, _PICTURE + 0.3, bottom + 0.33, line.name, 9, color=_FAINT)
    _write(axes, _PICTURE + 0.3, bottom + 0.13, f"{line.total:.1f}", 11, weight=weight)
    widths = line.widths
    middles = _PICTURE + _MARGIN + np.cumsum(widths) - widths / 2
    for word, value, x, width in zip(line.words, line.log_probs, middles, widths, strict=True):
        shade = colormaps["Reds"](0.65 * min(-value / _DARKEST, 1))
        axes.add_patch(Rectangle((x - width / 2 + 0.015, bottom), width - 0.03, _WORDS, fc=shade))
        _write(axes, x, bottom + 0.31, word, 10, ha="center")
        _write(axes, x, bottom + 0.11, f"{value:.1f}".replace("-0.0", "0.0"), 8, ha="center")
    for number, level in line.levels.items():
        head, end, low = middles[line.heads[number]], middles[number], bottom + _WORDS
        start, high = head + np.sign(end - head) * 0.12 / level, low + level * _LEVEL
        corners = Curve([(start, low), (start, high), (end, high), (end, low)])
        style = {"arrowstyle": "-|>", "mutation_scale": 6, "linewidth": 0.7}
        axes.add_patch(FancyArrowPatch(path=corners, color=_FAINT, **style))  # type: ignore[arg-type]
        if label := line.labels[number]:
            backing = {"fc": "white", "ec": "none", "pad": 0.5}
            _write(axes, (start + end) / 2, high, label, 6, ha="center", color=_FAINT, bbox=backing)


def draw_panels(panels: Sequence[Panel], heading: str, path: Path) -> None:
    widest = max(line.widths.sum() for panel in panels for line in panel.lines)
    width, top = max(_PICTURE + _MARGIN + widest + 0.1, 8), sum(p.height for p in panels) + 0.5
    figure = Figure(figsize=(width, top))
    axes = figure.add_axes((0, 0, 1, 1))
    key = "Under each word is its log-probability, and beside each caption their sum; bold wins."
    _write(axes, 0.1, top - 0.15, heading, 9, color=_FAINT)
    _write(axes, 0.1, top - 0.33, key, 9, color=_FAINT)
    limits, top = (0, top), top - 0.5
    for panel in panels:
        axes.axhline(top, color="#dddddd", linewidth=0.8)
        _write(axes, 0.1, top - 0.15, panel.title[:100], 9, weight="bold")
        frame = (0.1, 0.1 + _PICTURE, top - 0.3 - _PICTURE, top - 0.3)
        axes.imshow(panel.pixels, extent=frame, interpolation="lanczos")
        axes.add_patch(Rectangle(frame[::2], _PICTURE, _PICTURE, fill=False, ec="#dddddd"))
        bottom, totals = top - _GAP, [line.total for line in panel.lines]
        for line in panel.lines:
            bottom -= line.height
            _draw_line(axes, line, bottom, sum(total >= line.total for total in totals) == 1)
        top -= panel.height
    axes.set(xlim=(0, width), ylim=limits)
    axes.set_axis_off()
    captions = (" ".join(line.words) for panel in panels for line in panel.lines)
    save_plot(figure, path, 120, [heading, *captions])
