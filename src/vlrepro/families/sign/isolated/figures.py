"""Animates held-out clips with the sign that the model names, and plots the confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.sign.animation import animate, clips_name
from vlrepro.families.sign.isolated.model import Model
from vlrepro.families.sign.isolated.predictor import scene_of
from vlrepro.families.sign.isolated.settings import Params
from vlrepro.families.sign.prepared import ClipSplit, reported_split
from vlrepro.io.layout import MODELS, PREPARED, SAMPLE_FIGURES
from vlrepro.plotting.figures import PLAIN_TEXT, save_plot

_MAX_SIGNS = 50
_MAX_NAME_LENGTH = 20


def generate(params: Params) -> None:
    device = claim_device()
    split = reported_split(PREPARED, params.evaluate.split) or ClipSplit(PREPARED, "train")
    model, scenes = Model(MODELS, device), []
    for number in permutation(len(split), "shown", params.seed)[: params.generate.count].tolist():
        clip, row = split.clips[number], split.rows[number]
        scenes.append(scene_of(clip, model.classify(clip, row.signer)["gloss"], row.gloss))
    note = f"{clips_name(split).capitalize()}, picked by seed {params.seed}."
    path = SAMPLE_FIGURES / "samples.gif"
    animate(scenes, model.config.poses, note, params.generate.frames_per_second, path)
    say(f"Wrote {path}.")


def plot_confusion(labels: Sequence[str], answers: Sequence[str], split: str, path: Path) -> None:
    """Save the confusion matrix. Of many signs, it shows those that are in the most errors."""
    pairs, totals = Counter(zip(labels, answers, strict=True)), Counter(labels)
    errors = Counter(sign for pair in pairs.elements() if pair[0] != pair[1] for sign in pair)
    every = sorted({*labels, *answers})
    signs = sorted(sorted(every, key=lambda sign: -errors[sign])[:_MAX_SIGNS])
    counts = np.array([[pairs[label, answer] for answer in signs] for label in signs])
    shares = counts / np.array([[totals[label] or 1] for label in signs])
    names = [sign[:_MAX_NAME_LENGTH] for sign in signs]
    title = f"{len(labels)} {split} clips"
    if len(signs) < len(every):
        title += f"; the {len(signs)} most confused of {len(every)} signs"
    with matplotlib.rc_context(PLAIN_TEXT):
        side = 2.5 + 0.2 * len(signs)
        figure = Figure(figsize=(side, side), layout="constrained")
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=ink, size=6, ha="center", va="center")
        axes.set_xticks(range(len(signs)), names, rotation=90)
        axes.set_yticks(range(len(signs)), names)
        axes.set(xlabel="The model's answer", ylabel="The label", title=title)
        save_plot(figure, path, 130, signs)
