"""How the recogniser's log-probabilities become glosses: a head, a beam and an n-gram model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, Self

import numpy as np

from vlrepro.errors import UserError, suggest
from vlrepro.families.sign.continuous.ctc import Labels, beam_search
from vlrepro.families.sign.continuous.settings import DecodeSettings, SearchSettings
from vlrepro.families.sign.settings import BEST, ENSEMBLE

HeadLogProbs = Mapping[str, np.ndarray]  # one clip's (steps, classes), by head and for the ensemble
_DISCOUNT = 0.75
_EDGE = 0  # the blank's number, which stands for a sentence's start and its end


class GlossModel:
    """An n-gram model of gloss sequences, with interpolated Kneser-Ney smoothing."""

    def __init__(self, classes: int, order: int, counts: Iterable[Sequence[int]]) -> None:
        """Each of `counts` is an n-gram followed by how often it occurs."""
        self.classes, self.order = classes, order
        self.counts = [list(row) for row in counts]
        self._following: dict[Labels, Counter[int]] = defaultdict(Counter)
        for *context, label, count in self.counts:
            self._following[tuple(context)][label] = count
        # A shorter n-gram counts the labels that it follows; at a sentence's start, there are none.
        for length in range(order - 1, 0, -1):
            for longer in [gram for gram in self._following if len(gram) == length]:
                followers, is_at_start = self._following[longer], longer[1:2] == (_EDGE,)
                self._following[longer[1:]].update(followers if is_at_start else followers.keys())
        self._cached = lru_cache(maxsize=4096)(self._smoothed)

    @classmethod
    def count(cls, sentences: Iterable[Sequence[int]], classes: int, order: int) -> Self:
        """Fit it to sentences of labels."""
        padded = ((*[_EDGE] * (order - 1), *labels, _EDGE) for labels in sentences)
        grams = Counter(row[n : n + order] for row in padded for n in range(len(row) - order + 1))
        return cls(classes, order, [(*gram, count) for gram, count in sorted(grams.items())])

    def probs(self, prefix: Labels) -> np.ndarray:
        """Return (classes,): the probability of each next label and, at 0, of the end."""
        padded = (*[_EDGE] * (self.order - 1), *prefix)
        return self._cached(padded[len(prefix) :])

    def _smoothed(self, context: Labels) -> np.ndarray:
        shorter = self._cached(context[1:]) if context else np.full(self.classes, 1 / self.classes)
        if not (seen := self._following.get(context)):
            return shorter
        counts = _DISCOUNT * len(seen) * shorter
        counts[list(seen)] += np.array(list(seen.values())) - _DISCOUNT
        return counts / seen.total()


@dataclass(frozen=True)
class Fusion:
    """Shallow fusion of a gloss model. The `bonus` for each gloss offsets its bias to be short."""

    model: GlossModel
    weight: float
    bonus: float

    def after(self, prefix: Labels) -> np.ndarray:
        scores = self.weight * np.log(self.model.probs(prefix))
        scores[1:] += self.bonus
        return scores


@dataclass(frozen=True)
class Decoder:
    """The searches of a trained model, for its glosses and for its `text`."""

    head: str
    beams: int
    text: SearchSettings
    fusion: Fusion | None = None

    def labels(self, log_probs: HeadLogProbs) -> Labels:
        return beam_search(log_probs[self.head], self.beams, self.fusion)

    def settings(self) -> dict[str, Any]:
        """Describe it for reports, without the gloss model's counts."""
        gloss_model = None
        if fusion := self.fusion:
            order = fusion.model.order
            gloss_model = {"order": order, "weight": fusion.weight, "bonus": fusion.bonus}
        search = {"head": self.head, "beams": self.beams, "text": asdict(self.text)}
        return {**search, "gloss_model": gloss_model}

    def to_dict(self) -> dict[str, Any]:
        counts = None
        if self.fusion:
            counts = [" ".join(map(str, row)) for row in self.fusion.model.counts]
        return {**self.settings(), "gloss_counts": counts}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], classes: int) -> Self:
        fusion = None
        if fused := stored["gloss_model"]:
            counts = ([*map(int, row.split())] for row in stored["gloss_counts"])
            model = GlossModel(classes, fused["order"], counts)
            fusion = Fusion(model, fused["weight"], fused["bonus"])
        return cls(stored["head"], stored["beams"], SearchSettings(**stored["text"]), fusion)


def candidate_heads(settings: DecodeSettings, heads: Sequence[str]) -> list[Decoder]:
    """List a decoder without a gloss model for each head that `decode.head` allows."""
    names = [ENSEMBLE, *heads]
    if settings.head not in (*names, BEST):
        hint = suggest(settings.head, [*names, BEST])
        raise UserError(f"params.yaml: decode.head is {settings.head}, which is no head. {hint}")
    wanted = names if settings.head == BEST else [settings.head]
    return [Decoder(name, settings.beams, settings.text) for name in wanted]


def candidate_fusions(
    plain: Decoder, settings: DecodeSettings, sentences: Sequence[Sequence[int]], classes: int
) -> list[Decoder]:
    """List the `plain` decoder with a model of `sentences`, at each weight and bonus to try."""
    if settings.gloss_model_order is None:
        return [plain]
    model = GlossModel.count(sentences, classes, settings.gloss_model_order)
    grid = product(settings.gloss_model_weights, settings.gloss_bonuses)
    return [replace(plain, fusion=Fusion(model, weight, bonus)) for weight, bonus in grid]
