"""Writes the prepared questions in VCR's layout, which `data.source` can read back."""

from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.data.settings import SPLITS
from vlrepro.families.reasoning.prepared import Example, QuestionSplit
from vlrepro.families.reasoning.questions import Question, class_of
from vlrepro.families.reasoning.tables import VCR_STEMS
from vlrepro.families.reasoning.vcr import IMAGES
from vlrepro.io.files import json_lines, write_json, write_text
from vlrepro.io.progress import in_batches


def record_of(question: Question) -> dict[str, Any]:
    record = {
        "annot_id": question.id,
        "objects": list(map(class_of, question.names)),
        "question_type": question.kind,
        "question": question.question,
        "answer_choices": question.answers,
        "rationale_choices": question.rationales,
        "answer_label": question.answer_label,
        "rationale_label": question.rationale_label,
    }
    return {key: value for key, value in record.items() if value is not None}


def boxes_in(image: Image.Image, example: Example) -> list[list[float]]:
    return (example.boxes[1:] * [*image.size, *image.size, 1]).round(3).tolist()


def export(prepared: Path, out: Path) -> None:
    """The images are the stored previews, with the boxes scaled to them."""
    for split in filter(None, [QuestionSplit(prepared, name) for name in SPLITS]):
        (out / IMAGES / split.name).mkdir(parents=True)
        records = []
        for (row,) in in_batches(range(len(split)), 1, f"Writing {split.name}"):
            example = split[row]
            stem = f"{split.name}/{example.first_region:08d}"
            files = {"img_fn": f"{stem}.png", "metadata_fn": f"{stem}.json"}
            records.append(record := record_of(example.question) | files)
            if not (path := out / IMAGES / record["img_fn"]).exists():
                (image := split.preview(row)).save(path)
                scaled = boxes_in(image, example)
                sides = {"width": image.width, "height": image.height}
                write_json(out / IMAGES / record["metadata_fn"], {"boxes": scaled, **sides})
        write_text(out / f"{VCR_STEMS[split.name]}.jsonl", json_lines(records))
