"""Reads one split of `data/prepared`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlrepro.data.images import decode
from vlrepro.data.prepared import stored_images
from vlrepro.data.shards import RaggedArray
from vlrepro.families.reasoning.questions import Question
from vlrepro.io.files import read_manifest


class Example(NamedTuple):
    question: Question
    boxes: np.ndarray  # of its image's regions
    first_region: int  # regions are numbered through the split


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

    def preview(self, row: int) -> Image.Image:
        """The question's image, at most 384 px wide and high."""
        image, _ = json.loads(self._questions[row].tobytes())
        return decode(self._previews[image].tobytes())


def reported_split(folder: Path, wanted: str) -> QuestionSplit:
    """The wanted one if it has labels, as VCR's test split has not."""
    split = QuestionSplit(folder, wanted)
    return split if split.is_labelled else QuestionSplit(folder, "valid")
