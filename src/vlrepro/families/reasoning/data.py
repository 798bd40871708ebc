"""The shared data stages, what both variants' `encode` use, and the dataset that training reads."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlrepro.data.generated import GENERATED, generated_credit, generated_folder
from vlrepro.data.images import compress
from vlrepro.data.preparation import square_writer, stored_square
from vlrepro.data.prepared import Images
from vlrepro.data.scenes import credit
from vlrepro.data.settings import SCENES, SPLITS, enough_share
from vlrepro.data.shards import RaggedWriter, ShardWriter
from vlrepro.engine.randomness import Randomness, derive_seed
from vlrepro.engine.sharing import shared_map
from vlrepro.engine.startup import keep_freed_memory
from vlrepro.errors import UserError, listed, say
from vlrepro.families.reasoning.prepared import QuestionSplit, Regions
from vlrepro.families.reasoning.prompts import Prompter, batch_of, labelled_prompts, labels_of
from vlrepro.families.reasoning.questions import Question, as_text, item_error
from vlrepro.families.reasoning.scenes import write_scenes
from vlrepro.families.reasoning.settings import DataSettings, SharedParams
from vlrepro.families.reasoning.sources import (
    BACKGROUND,
    Item,
    Layout,
    crops,
    find_layout,
    source_links,
    source_path,
)
from vlrepro.families.reasoning.splits import Splits
from vlrepro.io.files import write_folder_manifest
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.io.links import relink
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress, in_batches

_PREVIEW_SIDE = 384
_INSPECTED_IMAGES = 200  # of each split


def download(params: SharedParams) -> None:
    """Write the generated scenes into `data/raw`. A user's own files are read where they lie."""
    origin = credit() if params.data.source == SCENES else None
    # An edit to a table does not rerun `link`, and may name images in another folder.
    if images := source_links(params)["images"]:
        relink("images", images)
    with generated_folder(origin, "source", "images") as folder:
        if origin:
            write_scenes(folder, params.scenes, params.data.split_seed)


def preprocess(params: SharedParams) -> dict[str, Any]:
    """Check and split the questions and crop their regions, into `data/prepared`."""
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    data = params.data
    if source := source_path(data):
        layout = find_layout(source, data.image_folder, data.encoding)
    else:
        layout = find_layout(GENERATED)
    counts = prepare(layout, PREPARED, data, generated_credit())
    questions = {split: counts[split]["questions"] for split in counts}
    images = {split: counts[split]["images"] for split in counts}
    say("Questions: " + ", ".join(f"{count} {split}" for split, count in questions.items()) + ".")
    return {"questions": questions, "images": images}


def prepare(
    layout: Layout, folder: Path, data: DataSettings, credit: str | None
) -> dict[str, dict[str, Any]]:
    """Stream a source into `folder`, and return each split's counts.

    Only generated data has a `credit`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if layout.columns:
        say(str(layout.columns))
    splits = Splits.by_content(layout, data, folder)
    for note in splits.hold_out.notes():
        say(note)
    _require_training_questions(splits)
    counts = {split: _write_split(folder, split, splits, data) for split in SPLITS}
    questions = sum(count["questions"] for count in counts.values())
    manifest = {
        "storage": data.storage,
        "image_size": data.image_size,
        "fit": data.fit,
        "credit": credit,
        "generated": bool(credit),
        "splits": counts,
        # No row is ever rejected, since a faulty one stops the stage.
        "tallies": {"rejected": [0, questions], **splits.hold_out.tallies},
    }
    write_folder_manifest(folder, manifest)
    return counts


def _require_training_questions(splits: Splits) -> None:
    layout, assigned = splits.layout, splits.hold_out.splits
    if "train" in assigned:
        return
    if layout.splits_of_rows and "train" not in layout.splits_of_rows:
        fix = 'Every row names a held-out split. Write train as the "split" of some.'
    elif None in assigned:
        fix = (
            "Its images are also in the held-out splits. Split the source by image, or take "
            "its splits away, so that data.valid_share and data.test_share make them."
        )
    else:
        fix = "Add some, or lower data.valid_share and data.test_share."
    raise UserError(f"{layout.tables['train']} leaves no question to train on. {fix}")


def _checked_items(splits: Splits, split: str) -> Iterator[Item]:
    """Yield a split's items, and check their ids and labels. Only a test split may have none."""
    ids: set[int] = set()  # as hashes, which take less memory
    needs_labels = None if split == "test" else True  # the first test item decides
    for item in splits.read(split):
        question = item.question
        has_a_label = question.answer_label is not None or question.rationale_label is not None
        if needs_labels is None:
            needs_labels = has_a_label
        if needs_labels and not question.is_labelled:
            lacking = "the answer" if question.answer_label is None else "rationale_label"
            raise item_error(item.place, f"{lacking} is missing")
        if has_a_label and not needs_labels:
            problem = "it has a label, unlike the first item"
            raise item_error(item.place, problem, "Label all, or none.")
        if (key := derive_seed(question.id)) in ids:
            raise item_error(item.place, "an earlier item has this annot_id", "Give each its own.")
        ids.add(key)
        yield item


class _CroppedImage(NamedTuple):
    boxes: np.ndarray
    squares: list[np.ndarray]  # one for each region, as stored
    preview: bytes


def _crop_image(item: Item, layout: Layout, data: DataSettings) -> _CroppedImage:
    image, boxes = layout.open_regions(item)
    squares = [stored_square(crop, data, BACKGROUND) for crop in crops(image, boxes)]
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    image.info.clear()  # or a comment, which may name a place or a person, would be saved
    return _CroppedImage(boxes, squares, compress(image, "jpeg"))


def _write_split(folder: Path, split: str, splits: Splits, data: DataSettings) -> dict[str, Any]:
    """Write what `QuestionSplit` reads. An image is cropped and stored for its first question."""
    image_numbers: dict[int, int] = {}  # by hashes, which take less memory

    def numbered() -> Iterator[tuple[Item, int, bool]]:
        for item in _checked_items(splits, split):
            key = derive_seed(repr(item.regions_key))
            is_new = key not in image_numbers
            yield item, image_numbers.setdefault(key, len(image_numbers)), is_new

    def crop_if_new(job: tuple[Item, int, bool]) -> tuple[Item, int, _CroppedImage | None]:
        item, number, is_new = job
        return item, number, _crop_image(item, splits.layout, data) if is_new else None

    questions = RaggedWriter(folder, f"{split}-questions")
    boxes = RaggedWriter(folder, f"{split}-boxes")
    previews = RaggedWriter(folder, f"{split}-previews")
    squares = square_writer(folder, f"{split}-regions", data.storage)
    count, is_labelled = 0, False
    with Progress(f"Preparing {split} questions", None) as progress:
        for item, number, cropped in ordered_map(crop_if_new, numbered()):
            record = json.dumps([number, asdict(item.question)])
            questions.append(np.frombuffer(record.encode(), np.uint8))
            if cropped:
                boxes.append(cropped.boxes)
                for square in cropped.squares:
                    squares.append(square)
                previews.append(np.frombuffer(cropped.preview, np.uint8))
            is_labelled = item.question.is_labelled
            count += 1
            progress.update(count)
    for writer in (questions, boxes, previews, squares):
        writer.close()
    return {"questions": count, "images": len(image_numbers), "labelled": is_labelled}


# Encoding and training


def write_features(
    split: QuestionSplit, encode: Callable[[np.ndarray], np.ndarray], batch_size: int
) -> None:
    """Encode the pixels of a split's regions on all devices, and store them in `data/encoded`."""
    writer = ShardWriter(ENCODED, f"{split.name}-features")
    batches = in_batches(range(len(split.regions)), batch_size, f"Encoding {split.name} regions")
    for features in shared_map(partial(_encode_rows, encode, split.regions), batches):
        writer.append(features)
    writer.close()


def _encode_rows(
    encode: Callable[[np.ndarray], np.ndarray], regions: Images, rows: Sequence[int]
) -> np.ndarray:
    return encode(regions.take(np.array(rows)))


def tally_cuts(
    train: QuestionSplit,
    is_cut: Callable[[Question], bool],
    most_share: float,
    limit: str,
    fix: str,
) -> dict[str, list[int]]:
    """Count the questions whose text is longer than `limit`, and refuse too many of them."""
    cut = [example.question.id for example in train if is_cut(example.question)]
    if len(cut) / len(train) > most_share:
        raise UserError(
            f"{len(cut)} of {len(train)} training questions are longer than {limit}, and "
            f"data.max_cut_share allows {most_share:g} of them to be cut: {listed(cut, 3)}. "
            f"{fix}, or set that share to {enough_share(len(cut), len(train))}."
        )
    return {"cut": [len(cut), len(train)]}


@dataclass(frozen=True)
class LabelledDataset:
    """A split as batches of prompts, for the answers and for the right one's rationales."""

    split: QuestionSplit
    prompter: Prompter
    regions: Regions | None  # None for the network that sees only text

    def __len__(self) -> int:
        return len(self.split)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        examples = [self.split[row] for row in rows]
        prompts = labelled_prompts(self.prompter, examples)
        batch = batch_of(prompts, self.prompter.pack, self.regions)
        return {**batch, "labels": torch.from_numpy(labels_of(examples))}


# `vlrepro inspect`


def inspect(params: SharedParams, rows: bool) -> None:
    """Read a source as `preprocess` would, and say what it holds. `rows` prints each question."""
    if not (source := source_path(params.data)):
        raise UserError("The generated scenes have no files yet. Name a table or a folder.")
    layout = find_layout(source, params.data.image_folder, params.data.encoding)
    tell: Callable[[str], None] = say if rows else print  # the rows have stdout to themselves
    form = layout.columns or "The records are VCR's."
    tell(f"{form} Images are under {layout.images}.")
    splits = Splits.by_name(layout, params.data)
    for split in SPLITS:
        for line in _inspect_split(splits, split, rows):
            tell(line)
    tell("Images are not compared here, so `preprocess` may yet move or leave out copies.")


def _inspect_split(splits: Splits, split: str, rows: bool) -> list[str]:
    """Check a split's questions and some of its images, and return the lines that describe it."""
    first_items: dict[str, Item] = {}  # of each image
    choices, labels, with_rationales = Counter[int](), Counter[int](), 0
    for item in _checked_items(splits, split):
        if rows:
            print(json.dumps({"split": split, **_as_row(item)}))
        first_items.setdefault(item.image, item)
        choices[len(item.question.answers)] += 1
        if item.question.answer_label is not None:
            labels[item.question.answer_label] += 1
        if item.question.rationales:
            with_rationales += 1
    items = list(first_items.values())
    _check_images(splits.layout, items)
    counts = f"{choices.total()} questions on {len(items)} images"
    lines = [f"{split}: {counts}, {with_rationales} with rationales."]
    if items:
        lines.append(f"  Numbers of choices: {_counted(choices)}. Right ones: {_counted(labels)}.")
        lines.append(f"  The first: {json.dumps(_as_row(items[0]), ensure_ascii=False)}")
    return lines


def _check_images(layout: Layout, items: list[Item]) -> None:
    """Open the first missing image, which raises its error, and then the first few of all."""
    missing = [item for item in items if not os.path.isfile(layout.images / item.image)]  # noqa: PTH113
    for _ in ordered_map(layout.open_regions, missing[:1] + items[:_INSPECTED_IMAGES]):
        pass


def _as_row(item: Item) -> dict[str, Any]:
    question = item.question
    choices = [as_text(answer, question.names) for answer in question.answers]
    return {
        "image": item.image,
        "question": as_text(question.question, question.names),
        "choices": choices,
        "answer": None if question.answer_label is None else choices[question.answer_label],
    }


def _counted(counts: Counter[int]) -> str:
    return listed([f"{value} ({counts[value]})" for value in sorted(counts)], 8) or "none"
