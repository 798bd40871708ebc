"""Two baselines that a model has to beat: copying a training image, and a linear regression."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
import regex
import torch

_RIDGE_PENALTY = 0.1
# In a script without spaces, each character stands for a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"{_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED})[\w-])+")


def words(caption: str) -> list[str]:
    """Split a caption into lower-case words."""
    return _WORD.findall(caption.lower())


def _words_and_pairs(caption: str) -> list[str]:
    single = words(caption)
    return [*single, *map(" ".join, pairwise(single))]


def inverted_index(
    captions: Iterable[str], terms: Callable[[str], list[str]]
) -> dict[str, list[int]]:
    """Map each term to the numbers of the captions that have it."""
    found = defaultdict(list)
    for number, caption in enumerate(captions):
        for term in dict.fromkeys(terms(caption)):
            found[term].append(number)
    return dict(found)


def most_similar_captions(prompts: Sequence[str], training: Sequence[str]) -> np.ndarray:
    """Return the number of the training caption that is most like each prompt.

    Similarity is the Jaccard overlap of words, weighted by inverse document frequency. The repeats
    of a prompt take equally similar captions in turn.
    """
    rows_of = {word: np.array(rows) for word, rows in inverted_index(training, words).items()}
    weights = {word: math.log(len(training) / len(rows)) for word, rows in rows_of.items()}
    totals = np.zeros(len(training))
    for word, rows in rows_of.items():
        totals[rows] += weights[word]
    best, earlier = [], Counter[str]()
    for prompt in prompts:
        shared, total = np.zeros(len(training)), 0.0
        for word in dict.fromkeys(words(prompt)):
            if word in weights:
                shared[rows_of[word]] += weights[word]
                total += weights[word]
        overlaps = shared / (totals + total - shared).clip(min=1e-12)
        tied = np.flatnonzero(overlaps == overlaps.max())
        best.append(tied[earlier[prompt] % len(tied)])
        earlier[prompt] += 1
    return np.array(best)


def regress(prompts: Sequence[str], captions: Sequence[str], pixels: np.ndarray) -> np.ndarray:
    """Predict each prompt's image by a ridge regression from `captions` to their uint8 `pixels`.

    The features are ones and zeros, for the presence of each word and each pair of words.
    """
    count = len(captions)
    # The dual form needs only the number of terms that any two captions share.
    shared = np.zeros((count + len(prompts), count))
    for rows in map(np.array, inverted_index([*captions, *prompts], _words_and_pairs).values()):
        shared[np.ix_(rows, rows[rows < count])] += 1
    gram, asked = torch.from_numpy(shared).split([count, len(prompts)])
    gram.diagonal().add_(_RIDGE_PENALTY)
    targets = torch.from_numpy(pixels).flatten(1).double()
    mean = targets.mean(0)
    coefficients = torch.cholesky_solve(asked.T, torch.linalg.cholesky(gram)).T
    predicted = coefficients @ (targets - mean) + mean
    return predicted.round().clamp(0, 255).byte().view(-1, *pixels.shape[1:]).numpy()
