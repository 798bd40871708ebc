"""The simple methods that a model is compared with.

Their logits are (N, 2, choices): those of the answers, and of the right answer's rationales.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.families.reasoning.model import Model
from vlrepro.families.reasoning.prepared import QuestionSplit, Regions, stored_regions
from vlrepro.families.reasoning.questions import as_text, query_and_candidates, right_answer
from vlrepro.families.reasoning.sources import BACKGROUND
from vlrepro.families.reasoning.task import ABSENT
from vlrepro.io.layout import ENCODED
from vlrepro.io.progress import in_batches
from vlrepro.metrics.captions import words_of
from vlrepro.metrics.matching import MOST_PICTURES, Regression, mean_vectors

ImageFeatures = Callable[
    [QuestionSplit, Sequence[int]], Tensor
]  # of the regions with these numbers
Sentences = Callable[[Sequence[str]], Tensor]  # a vector for each text
_MOST_QUESTIONS = 20_000  # to fit the regression to


def blank_regions(model: Model) -> Regions:
    """Return regions for the model that are all blank. It still gets their boxes."""
    side = model.config["image_size"]
    blank = model.from_pixels(np.full((1, side, side, 3), BACKGROUND, dtype=np.uint8))
    return partial(blank.take, axis=0, mode="clip")  # its one row, whatever the numbers


def word_overlap(split: QuestionSplit) -> np.ndarray:
    """Score each candidate by the Jaccard index of its words and the question's or the answer's."""
    positions, scores = [], []
    for candidate in _candidates(split):
        asked, offered = set(words_of(candidate.query)), set(words_of(candidate.text))
        tie_break = derive_seed("tie", *candidate.position) / 2**63 * 1e-6
        positions.append(candidate.position)
        scores.append(len(asked & offered) / max(len(asked | offered), 1) + tie_break)
    return _as_logits(split, positions, scores)


def regression(
    train: QuestionSplit, split: QuestionSplit, images: ImageFeatures, sentences: Sentences
) -> np.ndarray:
    """Score each candidate by how near it is to what the image predicts. It reads no question.

    The prediction is a ridge regression to the mean vector of a training image's right answers.
    """
    answers: dict[int, list[str]] = defaultdict(list)  # by their image's region
    for row in permutation(len(train), "regression")[:_MOST_QUESTIONS]:
        question, _, region = train[row]
        if region in answers or len(answers) < MOST_PICTURES:
            answers[region].append(right_answer(question))
    means = mean_vectors(list(answers.values()), sentences)
    fitted = Regression(images(train, list(answers)), means)

    regions, image_of_row = np.unique([each.first_region for each in split], return_inverse=True)
    predicted = fitted.pictures(images(split, regions.tolist()))[image_of_row]
    positions, _, texts = zip(*_candidates(split), strict=True)
    rows = [row for row, _, _ in positions]
    scores = (predicted[rows] * fitted.texts(sentences(texts))).sum(1)
    return _as_logits(split, positions, scores.numpy())


def image_features(
    model: Model, batch_size: int, split: QuestionSplit, regions: Sequence[int]
) -> Tensor:
    """Return the frozen encoder's features of some regions, even if the model has tuned its own."""
    is_frozen = not model.config["tuned"]
    take, parts = stored_regions(split, ENCODED, is_frozen), []
    for numbers in in_batches(regions, batch_size, f"The regression's {split.name} pictures"):
        stored = take(np.array(numbers))
        parts.append(torch.tensor(stored if is_frozen else model.frozen_features(stored)))
    return torch.cat(parts).float()


class _Candidate(NamedTuple):
    position: tuple[int, int, int]  # among the logits
    query: str  # the question or, for a rationale, the right answer
    text: str


def _candidates(split: QuestionSplit) -> Iterator[_Candidate]:
    for row, (question, _, _) in enumerate(split):
        for step, given_answer in enumerate([None, question.answer_label]):
            query, candidates = query_and_candidates(question, given_answer)
            asked = as_text(query[-1], question.names)
            for number, candidate in enumerate(candidates):
                yield _Candidate((row, step, number), asked, as_text(candidate, question.names))


def _as_logits(
    split: QuestionSplit, positions: Sequence[tuple[int, int, int]], scores: ArrayLike
) -> np.ndarray:
    logits = np.full((len(split), 2, split.choices.max()), ABSENT)
    logits[tuple(np.transpose(positions))] = scores
    return logits
