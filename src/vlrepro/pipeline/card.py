"""What a report says of a family: what it is, its limits, and the measures in its table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from vlrepro.config.schema import flatten

AFFECTS_RESULTS = False
MODEL = "Model"
_OUTSIDE = "outside_"  # starts the key of another party's model, whose name follows
_OF_DISTRIBUTIONS = "frechet_distance", "kid", "kid_low", "kid_high", "precision", "recall", "f_*8"
FEATURE_DETAILS = tuple(
    f"{features}.{rest}"
    for features in ("dinov2", "inception")
    for rest in ("images", *(f"*.{name}" for name in _OF_DISTRIBUTIONS))
)
_ARROWS = {"higher": " ↑", "lower": " ↓"}


@dataclass(frozen=True)
class Measure:
    name: str  # with * where `path` has one
    path: str  # in the metrics; {who} is the model or a baseline, and * any one key
    better: Literal["higher", "lower"]
    digits: int
    model: str = "model"
    items: str = ""  # the path of the number of items that it is measured on, with * likewise

    def match(self, path: str) -> re.Match[str] | None:
        pattern = re.escape(self.path).replace(r"\{who\}", r"(?P<who>[\w-]+)")
        return re.fullmatch(pattern.replace(r"\*", "(?P<any>[^.]+)"), path)


@dataclass(frozen=True)
class Cell:
    heading: str
    scorer: str
    value: float
    digits: int
    items: int | None


@dataclass(frozen=True)
class Card:
    title: str
    summary: str
    measures: tuple[Measure, ...] = ()
    details: tuple[str, ...] = ()  # patterns of the family's other metrics, which get no column
    baselines: Mapping[str, str] = field(default_factory=dict)  # labels, by key in the metrics
    limits: tuple[str, ...] = ()  # of the model
    scale: float = 1  # 100 if the scores are percentages
    caveats: tuple[str, ...] = ()  # of its scores
    flags: Mapping[str, str] = field(
        default_factory=dict
    )  # caveats, by a count that calls for each

    def cells(self, metrics: Mapping[str, Any], params: Mapping[str, Any]) -> list[Cell]:
        """Of one run: its measures, then every number that the card does not know."""
        numbers = {k: v for k, v in flatten(metrics).items() if type(v) in (int, float)}
        known = {p for p in numbers if any(fnmatchcase(p, d) for d in ("data.*", *self.details))}
        known -= {path for path in numbers if path.startswith("extra.")}
        cells = []
        for measure in self.measures:
            scorers = {**self.baselines, measure.model: MODEL}
            for path, value in numbers.items():
                if (found := measure.match(path)) and found["who"].startswith(_OUTSIDE):
                    scorers[found["who"]] = found["who"].removeprefix(_OUTSIDE)
                if found and found["who"] in scorers:
                    known.add(path)
                    which = found.groupdict().get("any", "")
                    heading = measure.name.replace("*", which) + _ARROWS[measure.better]
                    items = numbers.get(measure.items.replace("*", which))
                    cells.append(Cell(heading, scorers[found["who"]], value, measure.digits, items))
        others = [path for path in numbers if path not in known]
        if not (cells or others):  # then the details are all the scores that it has
            others = [path for path, value in numbers.items() if isinstance(value, float)]
        return [*cells, *(self._other_cell(path, numbers, params) for path in others)]

    def _other_cell(self, path: str, numbers: Mapping[str, Any], params: Mapping[str, Any]) -> Cell:
        group, _, who = path.rpartition(".")
        if f"{group}.model" not in numbers:
            group, who = path, "model"
        name = group.removeprefix("extra.")
        better = params.get(f"evaluate.extra_metrics.{name}.better", "higher")
        scorer = MODEL if who == "model" else self.baselines.get(who, who.replace("_", " "))
        items = numbers.get("data.rows_for_extra" if name != group else f"{group}.images")
        return Cell(name + _ARROWS[better] * (name != group), scorer, numbers[path], 4, items)
