"""Turns a question into the transformer's input: a sequence for each candidate, and regions.

A sequence is `[CLS] question [SEP] candidate [SEP]`; for a rationale, `answer [SEP]` comes between.
A prompt's regions have *slots*: 0 for the entire image, and then one for each object that is kept.
Each token is grounded in a slot, which is 0 unless it names an object.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import (
    Question,
    Sentence,
    query_and_candidates,
    spell_out,
    tagged_objects,
)
from vlrepro.families.reasoning.transformer.settings import NetworkSettings
from vlrepro.pretrained.tokenization import read_tokenizer

TOKENIZER = Path("pieces", "tokenizer.json")  # in a model's folder
START, SEPARATOR = "[CLS]", "[SEP]"
TEXT_LIMIT = "network.max_pieces"
PADDING = (0, 0, 0)
_Token = tuple[int, int | None]  # its number, and the object that it names


@dataclass(frozen=True)
class Prompt:
    sequences: list[list[tuple[int, int, int]]]  # of tokens, with their segments and slots
    regions: list[int]  # each slot's, as the split numbers them
    boxes: np.ndarray  # (slots, 4)
    is_cut: bool
    has_dropped_tags: bool  # some name objects without a slot or a box


class Prompter:
    """Makes prompts of at most `max_pieces` tokens a sequence, and `max_objects` objects."""

    def __init__(self, tokenizer: Tokenizer, max_pieces: int, max_objects: int) -> None:
        self.tokenizer, self._max_pieces, self._max_objects = tokenizer, max_pieces, max_objects
        tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text like any other
        vocabulary = tokenizer.get_vocab()
        self._start, self._separator = vocabulary[START], vocabulary[SEPARATOR]
        self._encode_word = lru_cache(2**17)(self._encode)
        self.pack = pack

    def prompt(self, example: Example, given_answer: int | None = None) -> Prompt:
        """Return the prompt for the answers or, given one of them, for the rationales."""
        question, boxes, first_region = example
        query, candidates = query_and_candidates(question, given_answer)
        objects = self._kept_objects(boxes, query, candidates)
        slots: dict[int | None, int] = {each: slot for slot, each in enumerate(objects, start=1)}
        query_parts = [self._tokens(sentence, question.names) for sentence in query]
        room = self._max_pieces - len(query) - 2  # beside [CLS], and a [SEP] after each part
        sequences, is_cut = [], False
        for candidate in candidates:
            parts = [*query_parts, self._tokens(candidate, question.names)]
            if sum(map(len, parts)) > room:
                parts, is_cut = _truncated(parts, room), True
            sequence = [(self._start, 0, 0)]
            for number, part in enumerate(parts):
                segment = 0 if number < len(query) else 1
                sequence += [(token, segment, slots.get(named, 0)) for token, named in part]
                sequence.append((self._separator, segment, 0))
            sequences.append(sequence)
        rows = [0, *(each + 1 for each in objects)]
        regions = [first_region + row for row in rows]
        dropped = tagged_objects([*query, *candidates]) - set(objects)
        return Prompt(sequences, regions, boxes[rows, :4], is_cut, bool(dropped))

    def is_cut(self, question: Question) -> bool:
        """Return whether any of a question's sequences is too long, given any answer."""
        length = 1  # [CLS]
        for sentences in ([question.question], question.answers, question.rationales):
            if sentences:
                longest = max(len(self._tokens(each, question.names)) for each in sentences)
                length += longest + 1  # [SEP]
        return length > self._max_pieces

    def _encode(self, word: str) -> list[int]:
        return self.tokenizer.encode(word, add_special_tokens=False).ids

    def _tokens(self, sentence: Sentence, names: Sequence[str]) -> list[_Token]:
        words = spell_out(sentence, names)
        return [(token, named) for word, named in words for token in self._encode_word(word)]

    def _kept_objects(
        self, boxes: np.ndarray, query: Sequence[Sentence], candidates: Sequence[Sentence]
    ) -> list[int]:
        """List the objects that get a slot: the tagged ones first, and then the most confident.

        Neither the objects' order nor the candidates' decides.
        """
        objects = list(range(len(boxes) - 1))
        if len(objects) <= self._max_objects:
            return objects
        asked, offered, rows = tagged_objects(query), tagged_objects(candidates), boxes[1:].tolist()
        objects.sort(key=lambda n: (n not in asked, n not in offered, -rows[n][4], rows[n]))
        return objects[: self._max_objects]


def load_prompter(folder: Path, settings: NetworkSettings) -> Prompter:
    """Return the prompter with the tokenizer in a model's folder."""
    return Prompter(read_tokenizer(folder / TOKENIZER), settings.max_pieces, settings.max_objects)


def _truncated(parts: Sequence[list[_Token]], room: int) -> list[list[_Token]]:
    """Cut the end off the longest part until all fit, so that none vanishes."""
    lengths = [min(len(part), room) for part in parts]
    while sum(lengths) > room:
        lengths[lengths.index(max(lengths))] -= 1
    return [part[:length] for part, length in zip(parts, lengths, strict=True)]


def pack(prompts: Sequence[Prompt], batch_regions: np.ndarray) -> dict[str, Tensor]:
    """Pad prompts at their ends, to the tensors that `Reasoner` takes."""
    arrays = _pack_text(prompts) | _pack_regions(prompts, batch_regions)
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}


def _pack_text(prompts: Sequence[Prompt]) -> dict[str, np.ndarray]:
    counts = np.array([len(prompt.sequences) for prompt in prompts])
    choices = max(counts.max(), 1)
    absent = [PADDING]  # an absent choice has one token, since attention needs a key
    rows = [each.sequences + [absent] * (choices - len(each.sequences)) for each in prompts]
    lengths = np.array([[len(sequence) for sequence in row] for row in rows])
    # CPU kernels are compiled and kept for each shape, so there must be few shapes.
    length = math.ceil(lengths.max() / 4) * 4
    is_token = np.arange(length) < lengths[..., None]
    text = np.zeros((*is_token.shape, 3), dtype=np.int64)
    text[is_token] = [token for row in rows for sequence in row for token in sequence]
    return {
        "piece": text[..., 0],  # (B, choices, L), like the next three
        "segment": text[..., 1],
        "grounding": text[..., 2],
        "is_piece": is_token,
        "is_choice": np.arange(choices) < counts[:, None],  # (B, choices)
    }


def _pack_regions(prompts: Sequence[Prompt], batch_regions: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.array([len(prompt.regions) for prompt in prompts])
    is_region = np.arange(counts.max()) < counts[:, None]
    region = np.zeros(is_region.shape, np.int64)
    region[is_region] = batch_regions.searchsorted([n for each in prompts for n in each.regions])
    box = np.zeros((*is_region.shape, 4), np.float32)
    box[is_region] = np.concatenate([prompt.boxes for prompt in prompts])
    return {
        "region": region,  # (B, slots): where it is in `batch_regions`
        "box": box,  # (B, slots, 4)
        "is_region": is_region,
    }
