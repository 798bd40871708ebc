"""An n-gram model of gloss sequences, with interpolated Kneser-Ney smoothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from vlrepro.families.sign.ctc import Labels

_DISCOUNT = 0.75
_EDGE = 0  # the blank's number, which stands for a sentence's start and its end


class GlossModel:
    def __init__(self, classes: int, order: int, counts: Iterable[Sequence[int]]) -> None:
        """Each of `counts` is an n-gram followed by how often it occurs."""
        self.classes, self.order, self.counts = classes, order, [list(row) for row in counts]
        self._following: dict[Labels, Counter[int]] = defaultdict(Counter)
        for *context, label, count in self.counts:
            self._following[tuple(context)][label] = count
        # A shorter n-gram counts the labels that it follows; at a sentence's start, there are none.
        for length in range(order - 1, 0, -1):
            for longer in [gram for gram in self._following if len(gram) == length]:
                followers, opens = self._following[longer], longer[1:2] == (_EDGE,)
                self._following[longer[1:]].update(followers if opens else followers.keys())
        self._shares = lru_cache(maxsize=4096)(self._smoothed)

    @classmethod
    def count(cls, sentences: Iterable[Sequence[int]], classes: int, order: int) -> Self:
        padded = ((*[_EDGE] * (order - 1), *labels, _EDGE) for labels in sentences)
        grams = Counter(row[n : n + order] for row in padded for n in range(len(row) - order + 1))
        return cls(classes, order, [(*gram, count) for gram, count in sorted(grams.items())])

    def _smoothed(self, context: Labels) -> np.ndarray:
        shorter = self._shares(context[1:]) if context else np.full(self.classes, 1 / self.classes)
        if not (seen := self._following.get(context)):
            return shorter
        shares = _DISCOUNT * len(seen) * shorter
        shares[list(seen)] += np.array(list(seen.values())) - _DISCOUNT
        return shares / seen.total()

    def shares(self, prefix: Labels) -> np.ndarray:
        """(classes,): the probability of each next label and, at 0, of the end."""
        return self._shares((*[_EDGE] * (self.order - 1), *prefix)[len(prefix) :])


@dataclass(frozen=True)
class Fusion:
    """The gloss model's part in a beam search. The `bonus` offsets its taste for short output."""

    model: GlossModel
    weight: float
    bonus: float

    def after(self, prefix: Labels) -> np.ndarray:
        scores = self.weight * np.log(self.model.shares(prefix))
        scores[1:] += self.bonus
        return scores
