"""Writes captions by beam search, with a decoder in sequential order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.families.captioner.network import Decoder
from vlrepro.families.captioner.trees import chain_of, pack
from vlrepro.io.textfiles import tidy


class _Beam(NamedTuple):
    log_prob: float  # first, so that beams sort by it
    tokens: tuple[int, ...]
    has_ended: bool


@dataclass(frozen=True)
class BeamSearch:
    """Finds the caption with the highest log-probability over `length ** length_penalty`."""

    beams: int = 3
    length_penalty: float = 0.0

    @inference()
    def __call__(self, decoder: Decoder, features: Tensor) -> list[tuple[int, ...]]:
        """Return each image's tokens. A caption that has ended keeps its beam."""
        features, longest = features.to(decoder.blank.device), decoder.sizes.positions
        live = {image: [_Beam(0, (), False)] for image in range(len(features))}
        ended: list[list[_Beam]] = [[] for _ in live]
        for length in range(1, longest + 1):
            images = list(live)
            candidates = _extend(decoder, features[images], list(live.values()), self.beams)
            live = {}
            for image, beams in zip(images, candidates, strict=True):
                allowed = [beam for beam in beams if beam.has_ended or length < longest]
                kept = sorted(allowed, reverse=True)[: self.beams - len(ended[image])]
                ended[image] += [beam for beam in kept if beam.has_ended]
                if going_on := [beam for beam in kept if not beam.has_ended]:
                    live[image] = going_on
            if not live:
                break
        return [max(beams, key=self._score).tokens for beams in ended]

    def _score(self, beam: _Beam) -> float:
        return beam.log_prob / len(beam.tokens) ** self.length_penalty


def _extend(
    decoder: Decoder, features: Tensor, live: Sequence[Sequence[_Beam]], width: int
) -> list[list[_Beam]]:
    """Extend each image's beams by their `width` likeliest tokens, both as the last and as not."""
    # The added 0 only holds the next token's place, whose masked input never sees it.
    packed = pack([[chain_of([*beam.tokens, 0]) for beam in beams] for beams in live])
    text = {name: tensor.to(features.device) for name, tensor in packed.items()}
    states = decoder.states(features, text)[text["lengths"].cumsum(0) - 1]
    width = min(width, decoder.sizes.pieces)
    best, tokens = decoder.token_logits(states).log_softmax(1).topk(width)  # (beams, width)
    ends = decoder.end_logits(states.repeat_interleave(width, 0), tokens.flatten()).view_as(best)
    log_probs = best[..., None] + F.logsigmoid(torch.stack([-ends, ends], 2))

    by_beam = zip(tokens.tolist(), log_probs.tolist(), strict=True)
    extended = []
    for beams in live:
        candidates = []
        for beam in beams:
            for token, (going_on, ending) in zip(*next(by_beam), strict=True):
                longer = (*beam.tokens, token)
                candidates.append(_Beam(beam.log_prob + going_on, longer, has_ended=False))
                candidates.append(_Beam(beam.log_prob + ending, longer, has_ended=True))
        extended.append(candidates)
    return extended


def detokenise(tokenizer: Tokenizer, tokens: Sequence[int]) -> str:
    """Spell tokens as a sentence: rejoin what the parser split off, and capitalise."""
    strings = [text for text in map(tokenizer.id_to_token, tokens) if text]
    text = tidy((tokenizer.decoder or decoders.ByteLevel()).decode(strings))
    text = re.sub(r" (?=[.,;:!?)]|n't\b|'(s|re|ll|ve|d|m)\b)|(?<=\() ", "", text)
    return text[:1].upper() + text[1:].replace(" - ", "-")
