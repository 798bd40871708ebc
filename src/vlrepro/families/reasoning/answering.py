"""Answers one question as a user would have it: the rationale follows the model's own answer."""

import numpy as np

from vlrepro.families.reasoning.examples import Regions
from vlrepro.families.reasoning.model import Model, softmax
from vlrepro.families.reasoning.prepared import Example


def answer(
    model: Model, example: Example, regions: Regions
) -> tuple[np.ndarray, np.ndarray | None]:
    """The answers' probabilities, and the rationales' if there are any."""

    def shares(given: int | None) -> np.ndarray:
        (logits,) = model.logits({"one": [model.prompter.prompt(example, given)]}, regions)
        return softmax(logits[0])

    answers = shares(None)
    return answers, shares(int(answers.argmax())) if example.question.rationales else None
