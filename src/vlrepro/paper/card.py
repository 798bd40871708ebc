"""A family's `card.yaml`: what it is, its limits, and the measures that a paper's table shows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vlrepro.families import package_folder
from vlrepro.params import read_params
from vlrepro.schema import Settings, flatten

MODEL = "Model"


@dataclass(frozen=True)
class Measure(Settings):
    name: str  # with * where `path` has one
    path: str  # in the metrics; {who} is the model or a baseline, and * any one key
    better: Literal["higher", "lower"]
    digits: int
    model: str = "model"

    def values(
        self, metrics: Mapping[str, Any], baselines: Mapping[str, str]
    ) -> Iterator[tuple[str, str, float]]:
        """Each with its column's heading and its scorer."""
        pattern = re.escape(self.path).replace(r"\{who\}", r"(?P<who>\w+)")
        pattern, scorers = (
            pattern.replace(r"\*", "(?P<any>[^.]+)"),
            {**baselines, self.model: MODEL},
        )
        for path, value in flatten(metrics).items():
            if (found := re.fullmatch(pattern, path)) and found["who"] in scorers:
                name = self.name.replace("*", found.groupdict().get("any", ""))
                yield (
                    f"{name} {'↑' if self.better == 'higher' else '↓'}",
                    scorers[found["who"]],
                    value,
                )


@dataclass(frozen=True)
class Card(Settings):
    title: str
    summary: str
    measures: tuple[Measure, ...]
    baselines: dict[str, str]  # each one's label, by its key in the metrics
    limits: tuple[str, ...]
    scale: float = 1  # 100 if the scores are percentages


def read_card(family: str) -> Card:
    return read_params(Card, package_folder(family) / "card.yaml")
