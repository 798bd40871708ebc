"""Writes captions by beam search, with a decoder in sequential order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.families.captioner.network import Decoder
from vlrepro.families.captioner.trees import TOKEN, pack, reordered
from vlrepro.io.textfiles import tidy


class _Beam(NamedTuple):
    log_prob: float
    tokens: tuple[int, ...]
    has_ended: bool


def _with_room_for_one_more(beam: _Beam) -> np.ndarray:
    tree = np.zeros((len(beam.tokens) + 1, 3), dtype=np.int32)
    tree[:-1, TOKEN] = beam.tokens
    return reordered(tree, "sequential", labels=False)


def _extended(
    decoder: Decoder, features: Tensor, live: Sequence[Sequence[_Beam]], width: int
) -> list[list[_Beam]]:
    """Each image's beams with their likeliest next tokens, both as the last and as not."""
    packed = pack([[*map(_with_room_for_one_more, beams)] for beams in live])
    text = {name: tensor.to(features.device) for name, tensor in packed.items()}
    states = decoder.states(features, text)[text["lengths"].cumsum(0) - 1]
    width = min(width, decoder.sizes.pieces)
    best, tokens = decoder.token_logits(states).log_softmax(1).topk(width)
    ends = decoder.end_logits(states.repeat_interleave(width, 0), tokens.flatten()).view_as(best)
    both = best[..., None] + F.logsigmoid(torch.stack([-ends, ends], 2))
    rows = zip(tokens.tolist(), both.tolist(), strict=True)
    return [
        [
            _Beam(beam.log_prob + log_prob, (*beam.tokens, token), bool(is_last))
            for beam in beams
            for token, pair in zip(*next(rows), strict=True)
            for is_last, log_prob in enumerate(pair)
        ]
        for beams in live
    ]


def spelt(tokenizer: Tokenizer, tokens: Sequence[int]) -> str:
    """The parser set punctuation apart, and the tokens are in lower case."""
    strings = [text for text in map(tokenizer.id_to_token, tokens) if text]
    text = tidy((tokenizer.decoder or decoders.ByteLevel()).decode(strings))
    text = re.sub(r" (?=[.,;:!?)]|n't\b|'(s|re|ll|ve|d|m)\b)|(?<=\() ", "", text)
    return text[:1].upper() + text[1:].replace(" - ", "-")


@dataclass(frozen=True)
class BeamSearch:
    beams: int = 3
    length_penalty: float = 0.0

    @inference()
    def __call__(self, decoder: Decoder, features: Tensor) -> list[tuple[int, ...]]:
        """Each image's tokens. A caption that has ended keeps its beam."""
        features, most = features.to(decoder.blank.device), decoder.sizes.positions
        live = {image: [_Beam(0, (), False)] for image in range(len(features))}
        ended: list[list[_Beam]] = [[] for _ in live]
        for length in range(1, most + 1):
            options = _extended(decoder, features[[*live]], [*live.values()], self.beams)
            for image, beams in zip([*live], options, strict=True):
                allowed = [beam for beam in beams if beam.has_ended or length < most]
                kept = sorted(allowed, reverse=True)[: self.beams - len(ended[image])]
                ended[image] += [beam for beam in kept if beam.has_ended]
                live[image] = [beam for beam in kept if not beam.has_ended]
            if not (live := {image: beams for image, beams in live.items() if beams}):
                break
        return [max(beams, key=self._merit).tokens for beams in ended]

    def _merit(self, beam: _Beam) -> float:
        return beam.log_prob / len(beam.tokens) ** self.length_penalty
