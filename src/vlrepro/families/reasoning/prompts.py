"""From a question to the transformer's input: a sequence for each candidate, and regions.

A sequence is `[CLS] question [SEP] candidate [SEP]`; for a rationale, `answer [SEP]` comes between.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import Question, Sentence, spelt, tagged

START, SEPARATOR = "[CLS]", "[SEP]"
_Token = tuple[int, int | None]  # its number, and the object that it names


@dataclass(frozen=True)
class Prompt:
    sequences: list[list[tuple[int, int, int]]]  # of tokens, their segments and their regions
    regions: list[int]  # as the split numbers them, the whole image first
    boxes: np.ndarray
    is_cut: bool
    has_dropped_tags: bool  # some name objects without a slot or a box


def _trimmed(parts: Sequence[list[_Token]], room: int) -> list[list[_Token]]:
    """The longest part loses its end until all fit, so that none vanishes."""
    lengths = [min(len(part), room) for part in parts]
    while sum(lengths) > room:
        lengths[lengths.index(max(lengths))] -= 1
    return [part[:length] for part, length in zip(parts, lengths, strict=True)]


class Prompter:
    def __init__(self, tokenizer: Tokenizer, max_pieces: int, max_objects: int) -> None:
        self.tokenizer, self._max_pieces, self._max_objects = tokenizer, max_pieces, max_objects
        tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text like any other
        vocabulary = tokenizer.get_vocab()
        self._start, self._separator = vocabulary[START], vocabulary[SEPARATOR]
        self._tokens = lru_cache(2**17)(self._encode)

    def _encode(self, word: str) -> list[int]:
        return self.tokenizer.encode(word, add_special_tokens=False).ids

    def is_cut(self, question: Question) -> bool:
        """Whether any of its sequences is too long, given any answer."""

        def longest(sentences: Sequence[Sentence]) -> int:
            texts = (spelt(sentence, question.names) for sentence in sentences)
            return max(sum(len(self._tokens(word)) for word, _ in words) for words in texts)

        parts = filter(None, [[question.question], question.answers, question.rationales])
        return 1 + sum(longest(part) + 1 for part in parts) > self._max_pieces

    def _objects(
        self, boxes: np.ndarray, query: Sequence[Sentence], candidates: Sequence[Sentence]
    ) -> list[int]:
        """Those that get a slot. Neither the objects' order nor the candidates' decides."""
        objects = list(range(len(boxes) - 1))
        if len(objects) <= self._max_objects:
            return objects
        asked, offered, rows = tagged(query), tagged(candidates), boxes[1:].tolist()
        objects.sort(key=lambda n: (n not in asked, n not in offered, -rows[n][4], rows[n]))
        return objects[: self._max_objects]

    def prompt(self, example: Example, answer: int | None = None) -> Prompt:
        """For the answers or, given one of them, for the rationales."""
        question, boxes, first = example
        query, candidates = example.asked(answer)
        objects = self._objects(boxes, query, candidates)
        slots: dict[int | None, int] = {number: at for at, number in enumerate(objects, start=1)}

        def tokens(sentence: Sentence) -> list[_Token]:
            words = spelt(sentence, question.names)
            return [(token, tag) for word, tag in words for token in self._tokens(word)]

        asked, room = list(map(tokens, query)), self._max_pieces - len(query) - 2
        sequences, is_cut = [], False
        for candidate in candidates:
            parts = [*asked, tokens(candidate)]
            if sum(map(len, parts)) > room:
                parts, is_cut = _trimmed(parts, room), True
            sequence = [(self._start, 0, 0)]
            for at, part in enumerate(parts):
                segment = int(at == len(asked))
                sequence += [(token, segment, slots.get(tag, 0)) for token, tag in part]
                sequence.append((self._separator, segment, 0))
            sequences.append(sequence)
        rows = [0, *(number + 1 for number in objects)]
        dropped = tagged([*query, *candidates]) - {*objects}
        regions = [first + row for row in rows]
        return Prompt(sequences, regions, boxes[rows, :4], is_cut, bool(dropped))

    def pack(self, prompts: Sequence[Prompt], regions: np.ndarray) -> dict[str, Tensor]:
        return pack(prompts, regions)


def pack(prompts: Sequence[Prompt], regions: np.ndarray) -> dict[str, Tensor]:
    """Padded at the end. `regions` is sorted, and `region` gives places in it."""
    counts = np.array([len(prompt.sequences) for prompt in prompts])
    choices = max(counts.max(), 1)
    # An absent choice has one token, since attention needs a key.
    rows = [[*p.sequences, *[[(0, 0, 0)]] * (choices - len(p.sequences))] for p in prompts]
    lengths = np.array([list(map(len, row)) for row in rows])
    # CPU kernels are compiled and kept for each shape, so there must be few shapes.
    length = -(-lengths.max() // 4) * 4
    slots = max(len(prompt.regions) for prompt in prompts)
    text = np.zeros((len(prompts), choices, length, 3), dtype=np.int64)
    is_token = np.arange(length) < lengths[..., None]
    text[is_token] = [token for row in rows for sequence in row for token in sequence]
    is_region = np.arange(slots) < np.array([len(prompt.regions) for prompt in prompts])[:, None]
    region, box = np.zeros(is_region.shape, np.int64), np.zeros((*is_region.shape, 4), np.float32)
    region[is_region] = regions.searchsorted([n for prompt in prompts for n in prompt.regions])
    box[is_region] = np.concatenate([prompt.boxes for prompt in prompts])
    arrays = {
        **dict(zip(("piece", "segment", "grounding"), np.moveaxis(text, -1, 0), strict=True)),
        "is_piece": is_token,
        "is_choice": np.arange(choices) < counts[:, None],
        "region": region,
        "box": box,
        "is_region": is_region,
    }
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
