"""An image with its numbered boxes, the question, and each choice with its probability."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from vlrepro.families.reasoning.questions import Question, Sentence
from vlrepro.plotting.figures import PLAIN_TEXT, save_plot

_BOXES = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#8a5a00", "#555555")
_RIGHT, _WRONG, _PLAIN = "#a8dcb8", "#f4b6b0", "#cfdcec"


@dataclass(frozen=True)
class Panel:
    image: Image.Image
    boxes: np.ndarray
    question: Question
    answers: np.ndarray  # probabilities
    rationales: np.ndarray | None  # given the likeliest answer


def _written(sentence: Sentence, width: int, lines: int) -> str:
    words = (word if isinstance(word, str) else str(word) for word in sentence)
    text = "".join(c if c.isprintable() else " " for c in " ".join(words))
    for mark in ".,?!'":
        text = text.replace(f" {mark}", mark)
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")


def _draw_image(axes: Axes, panel: Panel) -> None:
    axes.imshow(np.asarray(panel.image), extent=(0, 1, 1, 0))
    axes.set(xticks=[], yticks=[], aspect=panel.image.height / panel.image.width)
    axes.spines[:].set_color("#dddddd")
    for number, (left, top, right, bottom, _) in enumerate(panel.boxes[1:].tolist()):
        colour = _BOXES[number % len(_BOXES)]
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour))
        tab = {"facecolor": colour, "linewidth": 0, "pad": 1.5}
        axes.text(left, top, str(number), color="white", va="top", bbox=tab)


def _draw_choices(
    axes: Axes, title: str, choices: Sequence[Sentence], shares: np.ndarray, label: int | None
) -> None:
    colours = [_PLAIN] * len(choices)
    if label is not None:
        colours[int(shares.argmax())], colours[label] = _WRONG, _RIGHT
    axes.barh(range(len(choices)), shares, color=colours)
    for number, (choice, share) in enumerate(zip(choices, shares, strict=True)):
        axes.text(0.01, number, "✓" * (number == label), va="center")
        axes.text(0.06, number, _written(choice, 50, 3), va="center", size=8.5)
        axes.text(1.1, number, f"{share:.2f}", va="center", ha="right")
    axes.set(xlim=(0, 1.12), ylim=(len(choices) - 0.5, -0.5))
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_axis_off()


def draw_panels(panels: Sequence[Panel], note: str, path: Path) -> None:
    with matplotlib.rc_context(PLAIN_TEXT):
        most = max(len(c) for p in panels for c in (p.question.answers, p.question.rationales))
        figure = Figure(figsize=(11, 0.55 * max(most, 4) * len(panels) + 0.3), layout="constrained")
        rows = figure.subplots(len(panels), 3, squeeze=False, width_ratios=(3, 4, 4))
        for (picture, answers, rationales), panel in zip(rows, panels, strict=True):
            question = panel.question
            _draw_image(picture, panel)
            title = _written(question.question, 45, 3)
            _draw_choices(answers, title, question.answers, panel.answers, question.answer_label)
            rationales.set_axis_off()
            if panel.rationales is not None:
                label = question.rationale_label
                _draw_choices(rationales, "Because", question.rationales, panel.rationales, label)
        figure.suptitle(note, x=0.01, ha="left", size=9, color="#666666")
        asked = (_written(panel.question.question, 1000, 1) for panel in panels)
        save_plot(figure, path, 110, [note, *asked])
