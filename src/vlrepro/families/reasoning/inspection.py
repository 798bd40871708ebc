"""Reads a source as `preprocess` would, and says what it found."""

import json
import os
from collections import Counter
from typing import Any

from vlrepro.data.settings import SPLITS
from vlrepro.errors import UserError, listed, say
from vlrepro.families.reasoning.preparation import checked_items
from vlrepro.families.reasoning.questions import as_text
from vlrepro.families.reasoning.splits import Splits
from vlrepro.families.reasoning.vcr import Item, find_layout, source_path
from vlrepro.io.parallel import ordered_map

_OPENED = 200  # images of each split


def _row(item: Item) -> dict[str, Any]:
    asked = item.question
    choices = [as_text(answer, asked.names) for answer in asked.answers]
    answer = None if asked.answer_label is None else choices[asked.answer_label]
    question = as_text(asked.question, asked.names)
    return {"image": item.image, "question": question, "choices": choices, "answer": answer}


def _counted(counts: Counter[Any]) -> str:
    return listed([f"{value} ({counts[value]})" for value in sorted(counts)], 8) or "none"


def inspect(params: Any, rows: bool) -> None:
    if not (source := source_path(params.data)):
        raise UserError("The generated scenes have no files yet. Name a table or a folder.")
    layout = find_layout(source, params.data.image_folder, params.data.encoding)
    tell = say if rows else print
    tell(str(layout.columns or "The records are VCR's.") + f" Images are under {layout.images}.")
    splits = Splits.by_name(layout, params.data)
    for split in SPLITS:
        pictures: dict[str, Item] = {}
        choices, labels, with_rationales = Counter[int](), Counter[int](), 0
        for item in checked_items(splits, split):
            if rows:
                print(json.dumps({"split": split, **_row(item)}))
            pictures.setdefault(item.image, item)
            choices[len(item.question.answers)] += 1
            labels.update(label for label in [item.question.answer_label] if label is not None)
            with_rationales += bool(item.question.rationales)
        items = list(pictures.values())
        missing = [item for item in items if not os.path.isfile(layout.images / item.image)]  # noqa: PTH113
        for _ in ordered_map(layout.open_picture, missing[:1] + items[:_OPENED]):
            pass
        counts = f"{choices.total()} questions on {len(items)} images"
        tell(f"{split}: {counts}, {with_rationales} with rationales.")
        if items:
            tell(f"  Numbers of choices: {_counted(choices)}. Right ones: {_counted(labels)}.")
            tell(f"  The first: {json.dumps(_row(items[0]), ensure_ascii=False)}")
    tell("Images are not compared here, so `preprocess` may yet move or leave out copies.")
