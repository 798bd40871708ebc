"""The figures: images beside their captions' trees, and images with the model's own captions.

In a tree, each word is shaded by how much it surprises the model.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple, assert_never

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path as Curve

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.captioner.benchmarks.sets import (
    BENCHMARKS,
    COMPARISONS,
    GENERATED,
    Comparisons,
    StoredSet,
)
from vlrepro.families.captioner.model import Captioner, per_word
from vlrepro.families.captioner.reader import Reading
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.trees import ROOT, Order
from vlrepro.io.layout import MODELS, PREPARED, REPORTS, SAMPLE_FIGURES
from vlrepro.io.textfiles import read_json_lines
from vlrepro.nn.resize import resized
from vlrepro.plotting.figures import Tile, contact_sheet, save_figure, save_plot

WRITTEN_CAPTIONS = REPORTS / "captions.jsonl"  # by `evaluate`: each method's, for each image
_TILE_SIDE = 160  # in pixels, so that a caption fits above
# In inches, as are all positions in a panel.
_PICTURE, _MARGIN, _LETTER, _WORDS, _LEVEL, _GAP = 1.5, 1.15, 0.085, 0.46, 0.17, 0.22
_DARKEST = 8  # the surprise, in nats, that gets the full shade
_MAX_CAPTIONS, _MAX_WORDS, _LONGEST_WORD = 8, 40, 20
_FAINT = "#666666"


def generate(params: Params) -> None:
    """Save held-out images with true and false captions, and any that the model has written."""
    model = Captioner.load(MODELS, claim_device())
    split = PreparedSplit(PREPARED, params.evaluate.split)
    order = model.decoder.settings.scoring_order
    panels = []
    for title, pixels, captions in islice(_examples(params, split), params.generate.count):
        readings = model.reader.read(captions)
        found = model.score(model.encoder.encode(pixels[None]), readings)
        names = ["true"] + ["false"] * (len(captions) - 1)
        panels.append(panel_of(title, pixels, names, readings, found, order))
    path = SAMPLE_FIGURES / "samples.png"
    save_panels(panels, f"Picked by seed, and scored in {order} order.", path)
    say(f"Wrote {path}.")
    if written := [row["model"] for _, row in read_json_lines(WRITTEN_CAPTIONS)]:
        _save_written(params, split, written)


def _save_written(params: Params, split: PreparedSplit, captions: Sequence[str]) -> None:
    rows = permutation(len(split), "samples", params.seed)[: 3 * params.generate.count]
    pixels = resized(split.pixels.take(rows), _TILE_SIDE)
    tiles = [Tile(captions[row], [("", image)]) for row, image in zip(rows, pixels, strict=True)]
    title = (
        f"The model's captions for {params.evaluate.split} images, picked by seed {params.seed}."
    )
    save_figure(contact_sheet(tiles, title, 900), SAMPLE_FIGURES / "captions.png")


class _Example(NamedTuple):
    title: str
    pixels: np.ndarray
    captions: list[str]  # the true one first


def _examples(params: Params, split: PreparedSplit) -> Iterator[_Example]:
    """Yield the sets' items, and then held-out images, or training images if there are none."""
    name: str = params.evaluate.split
    yield from _from_sets(Comparisons.read(COMPARISONS).sets(BENCHMARKS, split, name), params.seed)
    if not len(split):
        name, split = "train", PreparedSplit(PREPARED, "train")
    yield from _from_split(split, name, params.seed)


def _from_sets(sets: list[StoredSet], seed: int) -> Iterator[_Example]:
    """Yield an item of each part in turn, swaps first, since a bag of words cannot tell those."""
    by_part = defaultdict(list)
    for stored in sets:
        for number in permutation(len(stored.items), "samples", seed):
            item = stored.items[number]
            by_part[item.part, stored.name].append((stored, item))
    turns = zip_longest(*(by_part[key] for key in sorted(by_part, reverse=True)))
    for stored, item in filter(None, chain.from_iterable(turns)):
        origin = "generated scene" if stored.kind == GENERATED else stored.name
        title = ", ".join(filter(None, [origin, item.part, item.group]))
        yield _Example(title, stored.pixels.take(np.array(item.images[:1]))[0], item.captions)


def _from_split(split: PreparedSplit, name: str, seed: int) -> Iterator[_Example]:
    """Yield each image with its first caption, and another image's as the false one."""
    images = permutation(len(split), "samples", seed)
    for image, other in zip(images, np.roll(images, -1), strict=True):
        captions = [split.caption(split.first_caption[n]) for n in dict.fromkeys([image, other])]
        yield _Example(f"{name} image {image}", split.pixels.take(np.array([image]))[0], captions)


@dataclass(frozen=True)
class _Line:
    """A caption in a panel. Its lists have an entry for each word."""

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
        for word in sorted(spans, key=lambda word: abs(word - self.heads[word])):
            start, end = spans[word]
            under = [levels[n] for n in levels if start <= spans[n][0] and spans[n][1] <= end]
            levels[word] = 1 + max(under, default=0)
        return levels

    @property
    def height(self) -> float:
        return _WORDS + _LEVEL * max(self.levels.values(), default=0) + 0.1


@dataclass(frozen=True)
class Panel:
    """An image with its scored captions."""

    title: str
    pixels: np.ndarray
    lines: list[_Line]

    @property
    def height(self) -> float:
        return max(_PICTURE, sum(line.height for line in self.lines)) + 2 * _GAP


def panel_of(
    title: str,
    pixels: np.ndarray,
    names: Sequence[str],
    readings: Sequence[Reading],
    log_probs: Sequence[np.ndarray],
    order: Order,
) -> Panel:
    """Lay out an image's scored captions. Of many, it shows the first and the best others."""
    best = sorted(range(1, len(names)), key=lambda number: -log_probs[number].sum())
    shown = sorted([0, *best[: _MAX_CAPTIONS - 1]])
    return Panel(title, pixels, [_line(names[n], readings[n], log_probs[n], order) for n in shown])


def _line(name: str, reading: Reading, per_token: np.ndarray, order: Order) -> _Line:
    """Lay out a caption with the arcs that the decoder follows: the parser's only in tree order."""
    sums = per_word(reading, per_token)[:_MAX_WORDS]
    words = reading.words[: len(sums)]
    match order:
        case "tree":
            heads = [word.head if word.head < len(words) else ROOT for word in words]
        case "sequential":
            heads = [ROOT, *range(len(words) - 1)]
        case "parallel":
            heads = [ROOT] * len(words)
        case _:
            assert_never(order)
    texts = [_shortened(word.text) for word in words]
    labels = [word.label if order == "tree" else "" for word in words]
    return _Line(name, texts, heads, labels, sums.tolist(), float(per_token.sum()))


def _shortened(word: str) -> str:
    return word if len(word) <= _LONGEST_WORD else word[:_LONGEST_WORD] + "…"


def save_panels(panels: Sequence[Panel], heading: str, path: Path) -> None:
    """Plot the panels one below another, and save the figure."""
    widest = max(line.widths.sum() for panel in panels for line in panel.lines)
    width = max(_PICTURE + _MARGIN + widest + 0.1, 8)
    height = sum(panel.height for panel in panels) + 0.5
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    key = "Under each word is its log-probability, and beside each caption their sum; bold wins."
    _write(axes, 0.1, height - 0.15, heading, 9, color=_FAINT)
    _write(axes, 0.1, height - 0.33, key, 9, color=_FAINT)
    top = height - 0.5
    for panel in panels:
        _plot_panel(axes, panel, top)
        top -= panel.height
    axes.set(xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()
    captions = (" ".join(line.words) for panel in panels for line in panel.lines)
    save_plot(figure, path, 120, [heading, *captions])


def _plot_panel(axes: Axes, panel: Panel, top: float) -> None:
    axes.axhline(top, color="#dddddd", linewidth=0.8)
    _write(axes, 0.1, top - 0.15, panel.title[:100], 9, weight="bold")
    frame = (0.1, 0.1 + _PICTURE, top - 0.3 - _PICTURE, top - 0.3)
    axes.imshow(panel.pixels, extent=frame, interpolation="lanczos")
    axes.add_patch(Rectangle(frame[::2], _PICTURE, _PICTURE, fill=False, ec="#dddddd"))
    bottom = top - _GAP
    for line in panel.lines:
        bottom -= line.height
        is_best = all(line.total > other.total for other in panel.lines if other is not line)
        _plot_line(axes, line, bottom, is_best)


def _plot_line(axes: Axes, line: _Line, bottom: float, is_best: bool) -> None:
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


def _write(axes: Axes, x: float, y: float, text: str, size: float, **style: object) -> None:
    shown = "".join(letter if letter.isprintable() else "\ufffd" for letter in text)
    axes.text(x, y, shown, {"va": "center", **style}, fontsize=size, parse_math=False)
