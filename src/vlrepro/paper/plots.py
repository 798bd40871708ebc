"""A report's figures, each as PNG and PDF: curves with bands, and the runs' samples."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from vlrepro.paper.comparison import Comparison
from vlrepro.plotting.curves import Curves, finish_panel
from vlrepro.plotting.figures import DESCRIPTION, PLAIN_TEXT, save_plot

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLES: Any = [{"color": c, "linestyle": dash} for dash in ("-", "--", ":") for c in _COLOURS]
_COLUMNS = {
    "train_loss": "training loss",
    "valid_loss": "validation loss",
    "valid_error": "validation error",
}
_MOST_SETTINGS_SAMPLED = 8


@dataclass(frozen=True)
class Picture:
    stem: str  # under figures/
    caption: str
    words: Sequence[str] = ()  # that it shows, such as prompts
    moves: bool = False  # it is a GIF as well


def band(curves: Sequence[dict[int, float]]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The steps that all seeds have, with the mean and the sample deviation there."""
    steps = sorted(set.intersection(*map(set, curves)))
    values = np.array([[curve[step] for step in steps] for curve in curves])
    return steps, values.mean(0), values.std(0, ddof=min(len(curves) - 1, 1))


def _draw_panel(axes: Axes, column: str, settings: Sequence[Sequence[Curves]]) -> None:
    for seeds, style in zip(settings, cycle(_STYLES)):
        curves = [run[column] for run in seeds if column in run]
        steps, mean, spread = band(curves or [{}])
        axes.plot(steps, mean, marker="o" * (len(steps) < 15), markersize=3, **style)
        low, high = mean - spread, mean + spread
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
    finish_panel(axes, _COLUMNS[column])


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text)


def draw_curves(comparison: Comparison, folder: Path) -> Iterator[Picture]:
    every = [[run.curves for run in setting.runs] for setting in comparison.settings]
    labels = [textwrap.fill(setting.label, 60, max_lines=2) for setting in comparison.settings]
    for network in dict.fromkeys(name for runs in every for run in runs for name in run):
        settings = [[run[network] for run in runs if network in run] for runs in every]
        columns = [c for c in _COLUMNS if any(c in run for runs in settings for run in runs)]
        stem, has_legend = f"curves-{_file_name(network)}", len(settings) > 1
        with matplotlib.rc_context(PLAIN_TEXT):
            size = 3.2 * len(columns), 2.5 + 0.12 * len(settings) * has_legend
            figure = Figure(figsize=size, layout="constrained")
            panels = figure.subplots(1, len(columns), squeeze=False)[0]
            for axes, column in zip(panels, columns, strict=True):
                _draw_panel(axes, column, settings)
            if has_legend:
                figure.legend(
                    panels[0].lines, labels, loc="outside lower center", ncols=2, frameon=False
                )
            for kind in ("png", "pdf"):
                save_plot(figure, folder / f"{stem}.{kind}", 200)
        has_bands = any(len(runs) > 1 for runs in settings)
        bands = " Lines are means over seeds, and bands one standard deviation." * has_bands
        data = " The data is generated." * comparison.is_generated
        yield Picture(stem, f"Training of {network}.{bands}{data}")


def _save_sheet(source: Path, stem: Path) -> list[str]:
    """Pixel for pixel. Of an animation, the middle frame. Returns its words."""
    with Image.open(source) as image:
        text = image.info.get(DESCRIPTION) or image.info.get("comment", b"").decode()
        image.seek(getattr(image, "n_frames", 1) // 2)
        still, words = image.convert("RGB"), text.splitlines()
    figure = Figure(figsize=(still.width / 150, still.height / 150))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(still, interpolation="none")
    axes.set_axis_off()
    save_plot(figure, stem.with_suffix(".pdf"), 150, words)
    still.save(stem.with_suffix(".png"))
    shutil.copyfile(source, stem.with_suffix(source.suffix))
    return words


def draw_samples(comparison: Comparison, folder: Path) -> Iterator[Picture]:
    """Of each setting's first seed."""
    for number, setting in enumerate(comparison.settings[:_MOST_SETTINGS_SAMPLED], start=1):
        run = setting.runs[0]
        for source in sorted(run.reports.glob("figures/*/*.[pg][ni][gf]"), reverse=True):
            if source.stem != "losses":
                stem = _file_name(source.stem) + f"-{number}" * bool(setting.values)
                origin = ", ".join(filter(None, [setting.label, f"seed {run.params['seed']}"]))
                caption = f"{source.stem.replace('_', ' ').capitalize()} ({origin})."
                caption += " The data is generated." * comparison.is_generated
                yield Picture(
                    stem, caption, _save_sheet(source, folder / stem), source.suffix == ".gif"
                )
