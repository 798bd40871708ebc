"""Reads one split of `data/prepared`."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlrepro.data.images import decode
from vlrepro.data.prepared import stored_images
from vlrepro.data.shards import RaggedArray
from vlrepro.families.reasoning.questions import Question, Sentence
from vlrepro.io.files import read_manifest


class Example(NamedTuple):
    question: Question
    boxes: np.ndarray  # of its image's regions
    first_region: int  # regions are numbered through the split

    def asked(self, answer: int | None) -> tuple[list[Sentence], list[Sentence]]:
        """The query and its candidates: the answers or, given one of them, any rationales."""
        question = self.question
        if answer is None:
            return [question.question], question.answers
        if answer >= len(question.answers):  # another question of the batch has so many
            return [question.question], []
        return [question.question, question.answers[answer]], question.rationales


class QuestionSplit:
    def __init__(self, folder: Path, split: str) -> None:
        self.about: dict[str, Any] = read_manifest(
            folder / "manifest.json", "Run `dvc repro preprocess` first."
        )
        self.name, self.is_labelled = split, bool(self.about["splits"][split]["labelled"])
        self.regions = stored_images(folder, f"{split}-regions", self.about["storage"])
        self._questions, self._boxes, self._previews = (
            RaggedArray(folder, f"{split}-{part}") for part in ("questions", "boxes", "previews")
        )

    def __len__(self) -> int:
        return len(self._questions)

    def __getitem__(self, row: int) -> Example:
        image, fields = json.loads(self._questions[row].tobytes())
        return Example(Question(**fields), self._boxes[image], self._boxes.start(image))

    @cached_property
    def choices(self) -> np.ndarray:
        """(N, 2): how many answers and rationales each question has."""
        questions = (self[row].question for row in range(len(self)))
        return np.array([[len(q.answers), len(q.rationales)] for q in questions], int).reshape(
            -1, 2
        )

    def preview(self, row: int) -> Image.Image:
        """The question's image, at most 384 px wide and high."""
        image, _ = json.loads(self._questions[row].tobytes())
        return decode(self._previews[image].tobytes())


def reported_split(folder: Path, wanted: str) -> QuestionSplit:
    """The wanted one if it has labels, as VCR's test split has not."""
    split = QuestionSplit(folder, wanted)
    return split if split.is_labelled else QuestionSplit(folder, "valid")
