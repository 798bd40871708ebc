"""What a report says of a family: what it is, its limits, and the measures in its table."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from vlrepro.config.schema import flatten

AFFECTS_RESULTS = False
MODEL = "Model"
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

    def match(self, path: str) -> re.Match[str] | None:
        pattern = re.escape(self.path).replace(r"\{who\}", r"(?P<who>\w+)")
        return re.fullmatch(pattern.replace(r"\*", "(?P<any>[^.]+)"), path)


@dataclass(frozen=True)
class Cell:
    heading: str
    scorer: str
    value: float
    digits: int


@dataclass(frozen=True)
class Card:
    title: str
    summary: str
    measures: tuple[Measure, ...] = ()
    details: tuple[str, ...] = ()  # patterns of the family's other metrics, which get no column
    baselines: Mapping[str, str] = field(default_factory=dict)  # labels, by key in the metrics
    limits: tuple[str, ...] = ()
    scale: float = 1  # 100 if the scores are percentages

    def cells(self, metrics: Mapping[str, Any], params: Mapping[str, Any]) -> Iterator[Cell]:
        """Of one run: its measures, then every number that the card does not know."""
        numbers = {k: v for k, v in flatten(metrics).items() if type(v) in (int, float)}
        known = {p for p in numbers if any(fnmatchcase(p, d) for d in ("data.*", *self.details))}
        known -= {path for path in numbers if path.startswith("extra.")}
        for measure in self.measures:
            scorers = {**self.baselines, measure.model: MODEL}
            for path, value in numbers.items():
                if (found := measure.match(path)) and found["who"] in scorers:
                    known.add(path)
                    name = measure.name.replace("*", found.groupdict().get("any", ""))
                    heading = name + _ARROWS[measure.better]
                    yield Cell(heading, scorers[found["who"]], value, measure.digits)
        for path in (path for path in numbers if path not in known):
            yield self._other_cell(path, numbers, params)

    def _other_cell(
        self, path: str, numbers: Mapping[str, float], params: Mapping[str, Any]
    ) -> Cell:
        group, _, who = path.rpartition(".")
        if f"{group}.model" not in numbers:
            group, who = path, "model"
        name = group.removeprefix("extra.")
        better = params.get(f"evaluate.extra_metrics.{name}.better", "higher")
        scorer = MODEL if who == "model" else self.baselines.get(who, who.replace("_", " "))
        return Cell(name + _ARROWS[better] * (name != group), scorer, numbers[path], 4)
