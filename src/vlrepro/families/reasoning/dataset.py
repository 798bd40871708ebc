"""The prepared questions as the examples that `vlrepro.open_project` gives."""

from typing import Any

import torch

from vlrepro.data.datasets import OpenProject, read_images
from vlrepro.families.reasoning.prepared import QuestionSplit
from vlrepro.families.reasoning.questions import Sentence, class_of
from vlrepro.io.layout import PREPARED

_NO_LABEL = -100  # which torch's cross-entropy ignores


def _with_tags(sentence: Sentence) -> str:
    """Write a sentence as `predict` reads it, as in "Why is [0] holding [1, 2] ?"."""
    return " ".join(map(str, sentence))


class Questions:
    """A split's examples: a question and its choices as text, its image, and its objects' crops."""

    def __init__(self, project: OpenProject, split: str) -> None:
        self._split = QuestionSplit(project.folder / PREPARED, split)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, row: int) -> dict[str, Any]:
        question, boxes, first_region = self._split[row]
        regions = read_images(self._split.regions, first_region, len(boxes))
        labels = {
            "answer_label": question.answer_label,
            "rationale_label": question.rationale_label,
        }
        return {
            "annot_id": question.id,
            "image": regions[0],
            "objects": [class_of(name) for name in question.names],
            "crops": regions[1:],
            "boxes": torch.tensor(boxes[1:, :4]),
            "question": _with_tags(question.question),
            "answer_choices": [_with_tags(choice) for choice in question.answers],
            "rationale_choices": [_with_tags(choice) for choice in question.rationales],
            **{key: _NO_LABEL if label is None else label for key, label in labels.items()},
        }
