"""Draws held-out questions with the model's choices."""

from itertools import chain, islice, zip_longest
from typing import Any

from vlrepro.engine.device import claim_device
from vlrepro.engine.randomness import permutation
from vlrepro.errors import say
from vlrepro.families.reasoning.answering import answer
from vlrepro.families.reasoning.examples import stored_regions
from vlrepro.families.reasoning.figure import Panel, draw_panels
from vlrepro.families.reasoning.model import Model
from vlrepro.families.reasoning.prepared import QuestionSplit, reported_split
from vlrepro.io.layout import ENCODED, MODELS, PREPARED, SAMPLE_FIGURES


def _picked(split: QuestionSplit, count: int, seed: int) -> list[int]:
    """By seed, with the types of question in turn."""
    by_kind: dict[str, list[int]] = {}
    for row in permutation(len(split), "shown", seed)[: 16 * count].tolist():
        by_kind.setdefault(split[row].question.kind, []).append(row)
    rows = chain.from_iterable(zip_longest(*by_kind.values()))
    return list(islice((row for row in rows if row is not None), count))


def generate(params: Any, kind: type[Model] = Model) -> None:
    model, split = kind(MODELS, claim_device()), reported_split(PREPARED, params.evaluate.split)
    if not len(split):
        say("No held-out question has labels, so none is drawn.")
        return
    regions, panels = stored_regions(split, ENCODED, not model.config["tuned"]), []
    for row in _picked(split, params.generate.count, params.seed):
        example = split[row]
        shares = answer(model, example, regions)
        panels.append(Panel(split.preview(row), example.boxes, example.question, *shares))
    origin = "Generated scenes" if split.about["generated"] else "Questions"
    note = (
        f"{origin} of the {split.name} split, picked by seed {params.seed}. ✓ marks the label; "
        "any rationales are scored given the model's own answer."
    )
    draw_panels(panels, note, SAMPLE_FIGURES / "samples.png")
    say(f"Wrote {SAMPLE_FIGURES / 'samples.png'}.")
