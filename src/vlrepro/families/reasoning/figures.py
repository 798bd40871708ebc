"""Plots questions: each image with its numbered boxes, and each choice with its probability."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.reasoning.model import Model, answer
from vlrepro.families.reasoning.prepared import QuestionSplit, reported_split, stored_regions
from vlrepro.families.reasoning.questions import Question, Sentence
from vlrepro.families.reasoning.settings import SharedParams
from vlrepro.io.layout import ENCODED, PREPARED, SAMPLE_FIGURES
from vlrepro.plotting.figures import PLAIN_TEXT, save_plot

_BOX_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#8a5a00", "#555555")
_RIGHT, _WRONG, _PLAIN = "#a8dcb8", "#f4b6b0", "#cfdcec"  # the colours of the choices' bars


def plot_held_out(params: SharedParams, model: Model) -> None:
    """Do the work of `generate`: plot some held-out questions with the model's choices."""
    split = reported_split(PREPARED, params.evaluate.split)
    if not len(split):
        say("No held-out question has labels, so none is drawn.")
        return
    regions = stored_regions(split, ENCODED, is_frozen=not model.config["tuned"])
    panels = []
    for row in _pick_rows(split, params.generate.count, params.seed):
        example = split[row]
        probabilities = answer(model, example, regions)
        panels.append(Panel(split.preview(row), example.boxes, example.question, *probabilities))
    origin = "Generated scenes" if split.about["generated"] else "Questions"
    note = (
        f"{origin} of the {split.name} split, picked by seed {params.seed}. ✓ marks the label; "
        "any rationales are scored given the model's own answer."
    )
    path = SAMPLE_FIGURES / "samples.png"
    plot_panels(panels, note, path)
    say(f"Wrote {path}.")


def _pick_rows(split: QuestionSplit, count: int, seed: int) -> list[int]:
    """Pick questions at random, taking their types in turn."""
    by_kind: dict[str, list[int]] = {}
    for row in permutation(len(split), "shown", seed)[: 16 * count].tolist():
        by_kind.setdefault(split[row].question.kind, []).append(row)
    in_turn = chain.from_iterable(zip_longest(*by_kind.values()))
    return [row for row in in_turn if row is not None][:count]


@dataclass(frozen=True)
class Panel:
    """One row of the figure."""

    image: Image.Image
    boxes: np.ndarray
    question: Question
    answers: np.ndarray  # probabilities
    rationales: np.ndarray | None  # likewise, given the likeliest answer


def plot_panels(panels: Sequence[Panel], note: str, path: Path) -> None:
    """Save a figure with a row for each panel: its image, its answers and its rationales."""
    questions = [panel.question for panel in panels]
    bars = max(max(len(each.answers), len(each.rationales), 4) for each in questions)
    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure(figsize=(11, 0.55 * bars * len(panels) + 0.3), layout="constrained")
        rows = figure.subplots(len(panels), 3, squeeze=False, width_ratios=(3, 4, 4))
        for (left, middle, right), panel in zip(rows, panels, strict=True):
            question = panel.question
            _plot_image(left, panel)
            title = _wrapped(question.question, width=45, lines=3)
            _plot_choices(middle, title, question.answers, panel.answers, question.answer_label)
            right.set_axis_off()
            if panel.rationales is not None:
                label = question.rationale_label
                _plot_choices(right, "Because", question.rationales, panel.rationales, label)
        figure.suptitle(note, x=0.01, ha="left", size=9, color="#666666")
        asked = (_wrapped(each.question, width=1000, lines=1) for each in questions)
        save_plot(figure, path, 110, [note, *asked])


def _plot_image(axes: Axes, panel: Panel) -> None:
    axes.imshow(np.asarray(panel.image), extent=(0, 1, 1, 0))
    axes.set(xticks=[], yticks=[], aspect=panel.image.height / panel.image.width)
    axes.spines[:].set_color("#dddddd")
    for number, (left, top, right, bottom, _) in enumerate(panel.boxes[1:].tolist()):
        colour = _BOX_COLOURS[number % len(_BOX_COLOURS)]
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour))
        tab = {"facecolor": colour, "linewidth": 0, "pad": 1.5}
        axes.text(left, top, str(number), color="white", va="top", bbox=tab)


def _plot_choices(
    axes: Axes,
    title: str,
    choices: Sequence[Sentence],
    probabilities: np.ndarray,
    label: int | None,
) -> None:
    colours = [_PLAIN] * len(choices)
    if label is not None:
        colours[int(probabilities.argmax())] = _WRONG  # unless it is the label
        colours[label] = _RIGHT
    axes.barh(range(len(choices)), probabilities, color=colours)
    for number, (choice, probability) in enumerate(zip(choices, probabilities, strict=True)):
        if number == label:
            axes.text(0.01, number, "✓", va="center")
        axes.text(0.06, number, _wrapped(choice, width=50, lines=3), va="center", size=8.5)
        axes.text(1.1, number, f"{probability:.2f}", va="center", ha="right")
    axes.set(xlim=(0, 1.12), ylim=(len(choices) - 0.5, -0.5))
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_axis_off()


def _wrapped(sentence: Sentence, width: int, lines: int) -> str:
    """Return a sentence with its tags as numbers in brackets, wrapped and cut to fit."""
    text = "".join(c if c.isprintable() else " " for c in " ".join(map(str, sentence)))
    for mark in ".,?!'":
        text = text.replace(f" {mark}", mark)
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")
