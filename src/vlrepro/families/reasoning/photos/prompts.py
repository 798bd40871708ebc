"""From a question to the matcher's input: its sentences' vectors, and their words in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import read_config
from vlrepro.families.reasoning.photos.overlaps import FEATURES, Words
from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import Question, as_text, tagged

TEXT_ENCODER, WORDS = "text_encoder", "words"  # parts of a model folder
VECTORS, KEYS = "sentences.npy", "sentence-keys.npy"  # in data/encoded
Vectors = Callable[[Sequence[str]], np.ndarray]


def texts_of(question: Question) -> list[str]:
    return [as_text(sentence, question.names) for sentence in question.sentences]


class StoredVectors:
    """Of every sentence of the data, in the order of their hashes."""

    def __init__(self, folder: Path) -> None:
        self._keys = np.load(folder / KEYS)
        self._vectors = np.asarray(np.load(folder / VECTORS, mmap_mode="r"))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self._vectors[self._keys.searchsorted([*map(derive_seed, texts)])]


@dataclass(frozen=True)
class Prompt:
    query: np.ndarray  # (1 or 2, width): the question, and any given answer
    candidates: np.ndarray  # (choices, width)
    overlaps: np.ndarray  # (choices, FEATURES), with the query's last part
    regions: list[int]  # only the whole image
    has_dropped_tags: bool
    is_cut: bool


class Prompter:
    def __init__(
        self, folder: Path, vectors: Vectors, is_cut: Callable[[str], bool] = lambda _: False
    ) -> None:
        config = read_config(folder / WORDS)
        self._overlaps = lru_cache(2**17)(Words(config["texts"], config["counts"]).overlaps)
        self._vectors, self._is_cut = vectors, is_cut

    def is_cut(self, question: Question) -> bool:
        return any(map(self._is_cut, texts_of(question)))

    def prompt(self, example: Example, answer: int | None = None) -> Prompt:
        query, candidates = example.asked(answer)
        texts = [as_text(sentence, example.question.names) for sentence in (*query, *candidates)]
        vectors, parts = self._vectors(texts), len(query)
        overlaps = [self._overlaps(texts[parts - 1], text) for text in texts[parts:]]
        return Prompt(
            vectors[:parts],
            vectors[parts:],
            np.reshape(overlaps, (-1, FEATURES)),
            [example.first_region],
            bool(tagged([*query, *candidates])),
            any(map(self._is_cut, texts)),
        )

    def pack(self, prompts: Sequence[Prompt], regions: np.ndarray) -> dict[str, Tensor]:
        counts = np.array([len(prompt.candidates) for prompt in prompts])
        is_choice = np.arange(max(counts.max(), 1)) < counts[:, None]
        candidates = np.zeros((*is_choice.shape, prompts[0].query.shape[1]), np.float32)
        overlaps = np.zeros((*is_choice.shape, FEATURES), np.float32)
        candidates[is_choice] = np.concatenate([prompt.candidates for prompt in prompts])
        overlaps[is_choice] = np.concatenate([prompt.overlaps for prompt in prompts])
        arrays = {
            "query": np.stack([prompt.query[[0, -1]] for prompt in prompts]).astype(np.float32),
            "is_rationale": np.array([len(prompt.query) > 1 for prompt in prompts]),
            "candidates": candidates,
            "overlaps": overlaps,
            "is_choice": is_choice,
            "region": regions.searchsorted([prompt.regions[0] for prompt in prompts]),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
