"""Simple methods, as logits (N, 2, choices) of the answers and of the right one's rationales."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch import Tensor

from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import as_text
from vlrepro.families.reasoning.task import ABSENT
from vlrepro.metrics.captions import words_of
from vlrepro.metrics.matching import MOST_PICTURES, Regression, mean_vectors

Pictures = Callable[[QuestionSplit, Sequence[int]], Tensor]  # the features of these regions
Sentences = Callable[[Sequence[str]], Tensor]
_MOST_QUESTIONS = 20_000  # to fit the regression to


def _candidates(split: QuestionSplit) -> Iterator[tuple[tuple[int, int, int], str, str]]:
    """Each one's place among the logits, the end of its query, and its text."""
    for row in range(len(split)):
        question = (example := split[row]).question
        for step, given in enumerate([None, question.answer_label]):
            query, candidates = example.asked(given)
            for number, candidate in enumerate(candidates):
                texts = (as_text(each, question.names) for each in (query[-1], candidate))
                yield (row, step, number), next(texts), next(texts)


def _logits(split: QuestionSplit, places: Sequence[tuple[int, ...]], scores: object) -> np.ndarray:
    logits = np.full((len(split), 2, split.choices.max()), ABSENT)
    logits[tuple(np.transpose(places))] = scores
    return logits


def word_overlap(split: QuestionSplit) -> np.ndarray:
    """Jaccard's, with the question or the answer. A tie is drawn by lot."""
    places, scores = [], []
    for place, *texts in _candidates(split):
        query, candidate = ({*words_of(text)} for text in texts)
        lot = derive_seed("tie", *place) / 2**63 * 1e-6
        places.append(place)
        scores.append(len(query & candidate) / max(len(query | candidate), 1) + lot)
    return _logits(split, places, scores)


def regression(
    train: QuestionSplit, split: QuestionSplit, pictures: Pictures, sentences: Sentences
) -> np.ndarray:
    """From a whole picture to the mean of its right answers. It reads no question."""
    answers: dict[int, list[str]] = defaultdict(list)
    for row in permutation(len(train), "regression")[:_MOST_QUESTIONS]:
        question, _, region = train[row]
        if region in answers or len(answers) < MOST_PICTURES:
            answers[region].append(
                as_text(question.answers[question.answer_label or 0], question.names)
            )
    means = mean_vectors([*answers.values()], sentences)
    fitted = Regression(pictures(train, [*answers]), means)
    regions, rows = np.unique(
        [split[row].first_region for row in range(len(split))], return_inverse=True
    )
    seen = fitted.pictures(pictures(split, regions.tolist()))[rows]
    places, _, texts = zip(*_candidates(split), strict=True)
    scores = (seen[[row for row, *_ in places]] * fitted.texts(sentences(texts))).sum(1)
    return _logits(split, places, scores.numpy())
