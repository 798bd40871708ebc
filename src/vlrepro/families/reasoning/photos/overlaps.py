"""What two texts have in common, word for word. A sentence's vector keeps little of that."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from vlrepro.metrics.captions import ngrams, words_of

FEATURES = 14


@dataclass(frozen=True)
class Words:
    texts: int
    counts: Mapping[str, int]  # of the texts that have each word

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        words = [{*words_of(text)} for text in texts]
        return cls(len(words), dict(sorted(Counter(w for each in words for w in each).items())))

    def _rarity(self, words: set[str]) -> float:
        return math.fsum(math.log((self.texts + 2) / (self.counts.get(w, 0) + 1)) for w in words)

    def overlaps(self, query: str, candidate: str) -> list[float]:
        """Lengths, shared n-grams, and shared words by their rarity. Each is of about size 1."""
        asked, offered = words_of(query), words_of(candidate)
        features = [math.log1p(len(asked)) - 2, math.log1p(len(offered)) - 2]
        for order in (1, 2, 3):
            first, second = ngrams(asked, order), ngrams(offered, order)
            shared = len(first.keys() & second.keys())
            features += [3 * shared / max(len(each), 1) for each in (first, second)]
            features.append(math.log1p(shared))
        common, wanted, given = map(self._rarity, ({*asked} & {*offered}, {*asked}, {*offered}))
        return [
            *features,
            3 * common / (wanted or 1),
            3 * common / (given or 1),
            (wanted - common) / 10,
        ]
