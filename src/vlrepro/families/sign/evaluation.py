"""Scores of a held-out split, each beside the nearest training clip and a constant answer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from vlrepro.engine.randomness import permutation
from vlrepro.engine.sharing import shared_map
from vlrepro.families.sign.decoding import Decoder, Scores, candidate_fusions, candidate_heads
from vlrepro.families.sign.model import Recognition
from vlrepro.families.sign.neighbours import nearest_first
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import DecodeSettings
from vlrepro.io.progress import in_batches
from vlrepro.metrics.gloss_cleanup import Protocol
from vlrepro.metrics.sentences import Level, error_rates, rouge_l, text_scores, unit_cost_wer

T = TypeVar("T")
_CANDIDATES, _TRIED_ON = 30, 200


def best_constant(texts: Sequence[str], cost: Callable[[list[str], list[str]], float]) -> str:
    """Of the commonest training sentences, the one that does best as the answer to all."""
    shuffled = [texts[row] for row in permutation(len(texts), "constant") if texts[row]]
    sample, common = shuffled[:_TRIED_ON], Counter(shuffled).most_common(_CANDIDATES)
    return min((text for text, _ in common), key=lambda text: cost(sample, [text] * len(sample)))


def of_each_clip(
    read: Callable[[np.ndarray, str | None], T], split: ClipSplit, verb: str
) -> list[T]:
    rows = in_batches(range(len(split)), 1, f"{verb} {split.name} clips")
    clips, signers = (split.clips[row] for (row,) in rows), (row.signer for row in split.rows)
    return [*shared_map(read, clips, signers)]


@dataclass(frozen=True)
class Recognitions:
    """A split and the network's scores for it, ready for any decoder."""

    split: ClipSplit
    model: Recognition
    protocol: Protocol
    scores: Sequence[Scores]

    @classmethod
    def of(cls, split: ClipSplit, model: Recognition, protocol: Protocol) -> "Recognitions":
        return cls(split, model, protocol, of_each_clip(model.scores, split, "Recognising"))

    @property
    def references(self) -> list[str]:
        return self.split.cleaned(self.split.glosses, self.protocol)

    def written(self, decoder: Decoder) -> list[str]:
        return [self.model.design.glosses.written(decoder.labels(scores)) for scores in self.scores]

    def hypotheses(self, decoder: Decoder) -> list[str]:
        return self.split.cleaned(self.written(decoder), self.protocol)

    def best(self, decoders: Sequence[Decoder]) -> Decoder:
        """The first, in a tie or without clips."""
        if len(decoders) == 1 or not self.scores:
            return decoders[0]
        references = self.references
        return min(decoders, key=lambda one: error_rates(references, self.hypotheses(one))["wer"])


def choose_decoder(settings: DecodeSettings, train: ClipSplit, valid: Recognitions) -> Decoder:
    glosses = valid.model.design.glosses
    plain = valid.best(candidate_heads(settings, list(valid.model.network.sizes.heads)))
    sentences = list(map(glosses.labels, train.glosses))
    return valid.best(candidate_fusions(plain, settings, sentences, glosses.classes))


def _by_measure(scorers: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return {name: {who: row[name] for who, row in scorers.items()} for name in scorers["model"]}


def gloss_metrics(found: Recognitions, decoder: Decoder, train: ClipSplit) -> dict[str, Any]:
    references, known = found.references, train.cleaned(train.glosses, found.protocol)
    answers = {"model": found.hypotheses(decoder)}
    if decoder.fusion:
        answers["without_gloss_model"] = found.hypotheses(replace(decoder, fusion=None))
    orders = nearest_first(found.split, train, found.model.design.poses)
    answers["nearest_neighbour"] = [known[order[0]] for order in orders]
    constant = best_constant(known, lambda *pair: error_rates(*pair)["wer"])
    answers["constant"] = [constant] * len(references)
    metrics = _by_measure({who: error_rates(references, texts) for who, texts in answers.items()})
    metrics["jiwer_wer"] = {who: unit_cost_wer(references, texts) for who, texts in answers.items()}
    trained_on = set(known)
    new = [row for row, gloss in enumerate(references) if gloss and gloss not in trained_on]
    if 0 < len(new) < len(references):
        metrics["data"] = {"new_sentences": len(new)}
        metrics["wer_of_new_sentences"] = {
            who: error_rates([references[row] for row in new], [texts[row] for row in new])["wer"]
            for who, texts in answers.items()
        }
    return metrics


def text_metrics(
    split: ClipSplit, hypotheses: Sequence[str], train: ClipSplit, poses: Poses, level: Level
) -> dict[str, Any]:
    references, known = split.texts, train.texts
    nearest = [known[order[0]] for order in nearest_first(split, train.with_text(), poses)]
    constant = best_constant(known, lambda a, b: -rouge_l(a, b, level))
    answers = {
        "model": hypotheses,
        "nearest_neighbour": nearest,
        "constant": [constant] * len(references),
    }
    return _by_measure(
        {who: text_scores(references, texts, level) for who, texts in answers.items()}
    )


def overlaps(split: ClipSplit, train: ClipSplit) -> dict[str, int]:
    """What makes a held-out split easier or harder than it looks."""
    sentences = set(train.glosses)
    names = {name for gloss in sentences for name in gloss.split()}
    return {
        "sentences_in_training": sum(gloss in sentences for gloss in split.glosses),
        **split.signer_overlap(train),
        "unknown_glosses": sum(n not in names for gloss in split.glosses for n in gloss.split()),
    }
