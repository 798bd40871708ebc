"""Turns a question into the matcher's input: image features, sentence vectors and word overlaps."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.image_features import pooled
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.weights import read_config
from vlrepro.families.reasoning.photos.network import OVERLAP_FEATURES
from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import (
    Question,
    as_text,
    query_and_candidates,
    tagged_objects,
)
from vlrepro.metrics.captions import ngrams, words_of
from vlrepro.pretrained.image_encoders import ImageEncoder

TEXT_ENCODER, WORDS = "text_encoder", "words"  # parts of a model's folder
VECTORS, KEYS = "sentences.npy", "sentence-keys.npy"  # in data/encoded
TEXT_LIMIT = "the text encoder reads"
Vectors = Callable[[Sequence[str]], np.ndarray]  # a vector for each text


@dataclass(frozen=True)
class Prompt:
    query: np.ndarray  # (1 or 2, D): the question, and any given answer
    candidates: np.ndarray  # (choices, D)
    overlaps: np.ndarray  # (choices, OVERLAP_FEATURES), with the query's last part
    regions: list[int]  # only the entire image
    is_cut: bool
    has_dropped_tags: bool  # as any tag is


class Prompter:
    """Makes prompts, with the word counts in a model's `folder`.

    `is_too_long` tells whether the text encoder cuts a text. Training has no use for that.
    """

    def __init__(
        self, folder: Path, vectors: Vectors, is_too_long: Callable[[str], bool] = lambda _: False
    ) -> None:
        config = read_config(folder / WORDS)
        self._overlaps = lru_cache(2**17)(WordOverlaps(config["texts"], config["counts"]).features)
        self._vectors, self._is_too_long = vectors, is_too_long
        self.pack = pack

    def prompt(self, example: Example, given_answer: int | None = None) -> Prompt:
        """Return the prompt for the answers or, given one of them, for the rationales."""
        query, candidates = query_and_candidates(example.question, given_answer)
        asked = [as_text(sentence, example.question.names) for sentence in query]
        offered = [as_text(sentence, example.question.names) for sentence in candidates]
        vectors = self._vectors(asked + offered)
        overlaps = [self._overlaps(asked[-1], text) for text in offered]
        return Prompt(
            query=vectors[: len(asked)],
            candidates=vectors[len(asked) :],
            overlaps=np.reshape(overlaps, (-1, OVERLAP_FEATURES)),
            regions=[example.first_region],
            is_cut=any(map(self._is_too_long, asked + offered)),
            has_dropped_tags=bool(tagged_objects([*query, *candidates])),
        )

    def is_cut(self, question: Question) -> bool:
        """Return whether any of a question's sentences is too long for the text encoder."""
        return any(map(self._is_too_long, texts_of(question)))


def pack(prompts: Sequence[Prompt], batch_regions: np.ndarray) -> dict[str, Tensor]:
    """Pad prompts to the tensors that `Matcher` takes."""
    counts = np.array([len(prompt.candidates) for prompt in prompts])
    is_choice = np.arange(max(counts.max(), 1)) < counts[:, None]
    candidates = np.zeros((*is_choice.shape, prompts[0].query.shape[1]), np.float32)
    candidates[is_choice] = np.concatenate([prompt.candidates for prompt in prompts])
    overlaps = np.zeros((*is_choice.shape, OVERLAP_FEATURES), np.float32)
    overlaps[is_choice] = np.concatenate([prompt.overlaps for prompt in prompts])
    arrays = {
        # (B, 2, D): the question, and then the given answer or the question again
        "query": np.stack([prompt.query[[0, -1]] for prompt in prompts]).astype(np.float32),
        "is_rationale": np.array([len(prompt.query) > 1 for prompt in prompts]),  # (B,)
        "candidates": candidates,  # (B, choices, D)
        "overlaps": overlaps,  # (B, choices, OVERLAP_FEATURES)
        "is_choice": is_choice,
        "region": batch_regions.searchsorted([prompt.regions[0] for prompt in prompts]),  # (B,)
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def pooled_features(encoder: ImageEncoder, pixels: np.ndarray) -> np.ndarray:
    """Encode pixels (N, H, W, 3) to pooled features in float16, as they are stored."""
    return pooled(encoder.encode(torch.tensor(pixels))).half().cpu().numpy()


def texts_of(question: Question) -> list[str]:
    """Return a question's sentences as the text encoder gets them."""
    return [as_text(sentence, question.names) for sentence in question.sentences]


class StoredVectors:
    """Looks up the vectors of the data's sentences, which are in the order of their hashes."""

    def __init__(self, folder: Path) -> None:
        self._keys = np.load(folder / KEYS)
        self._vectors = np.asarray(np.load(folder / VECTORS, mmap_mode="r"))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self._vectors[self._keys.searchsorted([derive_seed(text) for text in texts])]


@dataclass(frozen=True)
class WordOverlaps:
    """Measures what two texts share word for word, of which a sentence's vector keeps little."""

    texts: int  # in the training data
    counts: Mapping[str, int]  # of those texts that have each word

    def features(self, query: str, candidate: str) -> list[float]:
        """Return the lengths, the shared n-grams, and the shared words weighted by their rarity.

        Each of the `OVERLAP_FEATURES` is scaled to a size of about 1.
        """
        asked, offered = words_of(query), words_of(candidate)
        features = [math.log1p(len(asked)) - 2, math.log1p(len(offered)) - 2]
        for order in (1, 2, 3):
            first, second = ngrams(asked, order), ngrams(offered, order)
            shared = len(first.keys() & second.keys())
            features += [3 * shared / max(len(each), 1) for each in (first, second)]
            features.append(math.log1p(shared))
        of_query, of_candidate = self._idf(set(asked)), self._idf(set(offered))
        of_both = self._idf(set(asked) & set(offered))
        return [
            *features,
            3 * of_both / (of_query or 1),
            3 * of_both / (of_candidate or 1),
            (of_query - of_both) / 10,
        ]

    def _idf(self, words: set[str]) -> float:
        """Return the sum of the words' inverse document frequencies."""
        return math.fsum(math.log((self.texts + 2) / (self.counts.get(w, 0) + 1)) for w in words)
