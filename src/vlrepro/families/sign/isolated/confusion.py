"""Which signs are taken for which."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vlrepro.plotting.figures import PLAIN_TEXT, save_plot

_MOST_SIGNS, _LONGEST_NAME = 50, 20


def draw_confusion(labels: Sequence[str], answers: Sequence[str], split: str, path: Path) -> None:
    """Of many signs, those in the most errors."""
    pairs, totals = Counter(zip(labels, answers, strict=True)), Counter(labels)
    errors = Counter(sign for pair in pairs.elements() if pair[0] != pair[1] for sign in pair)
    every = sorted({*labels, *answers})
    signs = sorted(sorted(every, key=lambda sign: -errors[sign])[:_MOST_SIGNS])
    counts = np.array([[pairs[label, answer] for answer in signs] for label in signs])
    shares = counts / np.array([[totals[label] or 1] for label in signs])
    title = f"{len(labels)} {split} clips"
    title += f"; the {len(signs)} most confused of {len(every)} signs" * (len(signs) < len(every))
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(2.5 + 0.2 * len(signs),) * 2, layout="constrained")
        axes, names = figure.subplots(), [sign[:_LONGEST_NAME] for sign in signs]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=ink, size=6, ha="center", va="center")
        axes.set_xticks(range(len(signs)), names, rotation=90)
        axes.set_yticks(range(len(signs)), names)
        axes.set(xlabel="The model's answer", ylabel="The label", title=title)
        save_plot(figure, path, 130, signs)
