"""`data/comparisons`: the swaps, and what simple methods and other models make of the test."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from vlrepro.data.prepared import PreparedSplit
from vlrepro.engine.randomness import Randomness
from vlrepro.families.captioner.benchmarks.measures import Scores
from vlrepro.families.captioner.benchmarks.stored import (
    StoredItem,
    StoredSet,
    SwapSet,
    sets_of_split,
)
from vlrepro.io.files import read_manifest, write_manifest

_FILE = "manifest.json"


def other_images(split: PreparedSplit) -> np.ndarray:
    """For each caption, one that is not its own."""
    rng = Randomness.of(range(split.caption_total), "other image")
    return (split.image_of_caption() + 1 + rng.below("shift", max(len(split) - 1, 1))) % len(split)


@dataclass
class Comparisons:
    swaps: list[StoredItem]
    own_image: dict[str, float] = field(default_factory=dict)  # by method
    captions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # likewise
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method, then by set

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_manifest(folder / _FILE, "Run `dvc repro comparisons` first.")
        swaps = [StoredItem(**item) for item in stored["swaps"]]
        return cls(swaps, stored["own_image"], stored["captions"], stored["tables"])

    def write(self, folder: Path) -> None:
        write_manifest(folder / _FILE, asdict(self))

    def sets(self, benchmarks: Path, split: PreparedSplit, name: str) -> list[StoredSet]:
        swaps = [SwapSet(self.swaps, split.pixels)] if self.swaps else []
        return [*sets_of_split(benchmarks, name), *swaps]

    def add(self, method: str, stored: StoredSet, scores: Scores) -> None:
        self.tables.setdefault(method, {})[stored.name] = [table.tolist() for table in scores]

    def scores(self, stored: StoredSet) -> dict[str, Scores]:
        return {name: [*map(np.array, sets[stored.name])] for name, sets in self.tables.items()}
