"""How a model's scores become glosses, and how validation data chooses that."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np

from vlrepro.errors import UserError, suggest
from vlrepro.families.sign.ctc import Labels, beam_search
from vlrepro.families.sign.gloss_model import Fusion, GlossModel
from vlrepro.families.sign.settings import BEST, ENSEMBLE, DecodeSettings, SearchSettings

Scores = Mapping[str, np.ndarray]  # one clip's log-probabilities, by head and for the ensemble


@dataclass(frozen=True)
class Decoder:
    head: str
    beams: int
    text: SearchSettings
    fusion: Fusion | None = None

    def labels(self, scores: Scores) -> Labels:
        return beam_search(scores[self.head], self.beams, self.fusion)

    def settings(self) -> dict[str, Any]:
        fusion = self.fusion
        gloss_model = fusion and {
            "order": fusion.model.order,
            "weight": fusion.weight,
            "bonus": fusion.bonus,
        }
        search = {"head": self.head, "beams": self.beams, "text": asdict(self.text)}
        return {**search, "gloss_model": gloss_model}

    def described(self) -> dict[str, Any]:
        counts = self.fusion and [" ".join(map(str, row)) for row in self.fusion.model.counts]
        return {**self.settings(), "gloss_counts": counts}

    @classmethod
    def read(cls, stored: Mapping[str, Any], classes: int) -> Self:
        fusion = None
        if lm := stored["gloss_model"]:
            counts = ([*map(int, row.split())] for row in stored["gloss_counts"])
            fusion = Fusion(GlossModel(classes, lm["order"], counts), lm["weight"], lm["bonus"])
        return cls(stored["head"], stored["beams"], SearchSettings(**stored["text"]), fusion)


def candidate_heads(settings: DecodeSettings, heads: Sequence[str]) -> list[Decoder]:
    names = [ENSEMBLE, *heads]
    if settings.head not in (*names, BEST):
        hint = suggest(settings.head, [*names, BEST])
        raise UserError(f"params.yaml: decode.head is {settings.head}, which is no head. {hint}")
    wanted = names if settings.head == BEST else [settings.head]
    return [Decoder(name, settings.beams, settings.text) for name in wanted]


def candidate_fusions(
    plain: Decoder, settings: DecodeSettings, sentences: Sequence[Sequence[int]], classes: int
) -> list[Decoder]:
    if settings.gloss_model_order is None:
        return [plain]
    model = GlossModel.count(sentences, classes, settings.gloss_model_order)
    grid = product(settings.gloss_model_weights, settings.gloss_bonuses)
    return [replace(plain, fusion=Fusion(model, weight, bonus)) for weight, bonus in grid]
