"""The runs of a sweep: every combination of the given values, with each seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from vlrepro.config.params import plain_yaml, read_yaml
from vlrepro.errors import UserError
from vlrepro.pipeline.family import Family
from vlrepro.project.presets import changed_text

Axes = dict[str, list[Any]]
MOST_RUNS = 10_000


@dataclass(frozen=True)
class Trial:
    changes: dict[str, Any]
    params: str | None  # the file's text
    refusal: str | None  # or why the params are not valid


def _axis(text: str) -> tuple[str, list[Any]]:
    key, _, listed = text.partition("=")
    try:
        values = plain_yaml(f"[{listed}]")
    except YAMLError:
        values = None
    if not values or not isinstance(values, list):
        raise UserError(
            f"--set {text} cannot be read. Write KEY=A,B with each value in YAML, such as "
            """sampling.guidance=1,[3,1], and put "quotes" around text with a comma or a sign."""
        )
    return key.strip(), [value for n, value in enumerate(values) if value not in values[:n]]


def read_axes(texts: Sequence[str], seeds: int | None, split: str | None) -> Axes:
    """The seed comes last, so that runs which share their data follow each other."""
    axes: Axes = {}
    for key, values in map(_axis, texts):
        if key in axes:
            raise UserError(f"--set {key} is given twice. Give its values once: {key}=A,B.")
        axes[key] = values
    for flag, given, key in (("--seeds", seeds, "seed"), ("--split", split, "evaluate.split")):
        if given and key in axes:
            raise UserError(f"{flag} and --set {key} both set {key}. Give only one.")
    axes.setdefault("evaluate.split", [split or "valid"])
    params = read_yaml(Path("params.yaml"))
    first = params["seed"] if isinstance(params.get("seed"), int) else 0
    if (count := math.prod(map(len, axes.values())) * (seeds or 1)) > MOST_RUNS:
        raise UserError(f"That is {count:,} runs, and a sweep has at most {MOST_RUNS:,}. Split it.")
    seed_values = axes.pop("seed", None) or [first + n for n in range(seeds or 1)]
    return {**axes, "seed": seed_values}


def trials(family: Family, axes: Axes) -> list[Trial]:
    found = []
    for values in product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        try:
            found.append(Trial(changes, changed_text(family, list(changes.items())), None))
        except UserError as error:
            found.append(Trial(changes, None, str(error)))
    if all(trial.refusal for trial in found):
        raise UserError(found[0].refusal)
    return found
