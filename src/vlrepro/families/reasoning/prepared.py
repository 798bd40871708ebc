"""Reads the prepared questions, and exports them in VCR's layout. Neither needs torch."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlrepro.data.images import decode
from vlrepro.data.prepared import stored_images
from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedArray, ShardedArray
from vlrepro.families.reasoning.questions import Question, class_of
from vlrepro.families.reasoning.sources import VCR_IMAGES, VCR_STEMS
from vlrepro.io.files import json_lines, read_manifest, write_json, write_text
from vlrepro.io.progress import in_batches

Regions = Callable[[np.ndarray], np.ndarray]  # from regions' numbers to their pixels or features


class Example(NamedTuple):
    """A question, with its image's regions."""

    question: Question
    boxes: np.ndarray  # (regions, 5), as from `read_boxes`
    first_region: int  # the entire image's number; regions are numbered through the split


class QuestionSplit:
    """One split of `data/prepared`, as a sequence of examples."""

    def __init__(self, folder: Path, split: str) -> None:
        self.name = split
        self.about: dict[str, Any] = read_manifest(
            folder / "manifest.json", "Run `dvc repro preprocess` first."
        )
        self.is_labelled = bool(self.about["splits"][split]["labelled"])
        self.regions = stored_images(folder, f"{split}-regions", self.about["storage"])
        self._questions = RaggedArray(folder, f"{split}-questions")
        self._boxes = RaggedArray(folder, f"{split}-boxes")
        self._previews = RaggedArray(folder, f"{split}-previews")

    def __len__(self) -> int:
        return len(self._questions)

    def __getitem__(self, row: int) -> Example:
        image, fields = json.loads(self._questions[row].tobytes())
        return Example(Question(**fields), self._boxes[image], self._boxes.start(image))

    def __iter__(self) -> Iterator[Example]:
        return (self[row] for row in range(len(self)))

    @cached_property
    def choices(self) -> np.ndarray:
        """How many answers and rationales each question has, (N, 2)."""
        counts = [[len(each.question.answers), len(each.question.rationales)] for each in self]
        return np.array(counts, int).reshape(-1, 2)

    def preview(self, row: int) -> Image.Image:
        """Return a question's image, at most 384 px wide and high."""
        image, _ = json.loads(self._questions[row].tobytes())
        return decode(self._previews[image].tobytes())


def reported_split(folder: Path, wanted: str) -> QuestionSplit:
    """Open the wanted split, or the validation split if that has no labels, like VCR's test."""
    split = QuestionSplit(folder, wanted)
    return split if split.is_labelled else QuestionSplit(folder, "valid")


def stored_regions(split: QuestionSplit, encoded: Path, is_frozen: bool) -> Regions:
    """Open the regions' features if the image encoder is frozen, and otherwise their pixels."""
    if is_frozen:
        return ShardedArray(encoded, f"{split.name}-features").take
    return split.regions.take


def export(prepared: Path, out: Path) -> None:
    """Write the prepared questions in VCR's layout, which `data.source` can read back.

    The images are the stored previews, with the boxes scaled to them.
    """
    for split in [QuestionSplit(prepared, name) for name in SPLITS]:
        if len(split):
            _export_split(split, out)


def _export_split(split: QuestionSplit, out: Path) -> None:
    images, records = out / VCR_IMAGES, []
    (images / split.name).mkdir(parents=True)
    for (row,) in in_batches(range(len(split)), 1, f"Writing {split.name}"):
        example = split[row]
        stem = f"{split.name}/{example.first_region:08d}"
        files = {"img_fn": f"{stem}.png", "metadata_fn": f"{stem}.json"}
        records.append(record_of(example.question) | files)
        if not (images / files["img_fn"]).exists():  # several questions may share it
            image = split.preview(row)
            image.save(images / files["img_fn"])
            size = {"width": image.width, "height": image.height}
            write_json(images / files["metadata_fn"], {"boxes": boxes_in(image, example), **size})
    write_text(out / f"{VCR_STEMS[split.name]}.jsonl", json_lines(records))


def record_of(question: Question) -> dict[str, Any]:
    """Return a question as a record with VCR's fields."""
    record = {
        "annot_id": question.id,
        "objects": [class_of(name) for name in question.names],
        "question_type": question.kind,
        "question": question.question,
        "answer_choices": question.answers,
        "rationale_choices": question.rationales,
        "answer_label": question.answer_label,
        "rationale_label": question.rationale_label,
    }
    return {key: value for key, value in record.items() if value is not None}


def boxes_in(image: Image.Image, example: Example) -> list[list[float]]:
    """Return the boxes of an example's objects, in the pixels of `image`."""
    return (example.boxes[1:] * [*image.size, *image.size, 1]).round(3).tolist()
