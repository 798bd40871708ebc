"""A trained reasoner as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.user_images import find_user_image, open_user_image, unused_names
from vlrepro.engine.device import choose_device
from vlrepro.families.reasoning import vcr
from vlrepro.families.reasoning.answering import answer
from vlrepro.families.reasoning.figure import Panel, draw_panels
from vlrepro.families.reasoning.model import Model
from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import (
    Question,
    plain,
    read_question,
    shown,
    tagged,
    wrong,
)
from vlrepro.families.reasoning.regions import BACKGROUND, crops
from vlrepro.io.serving import is_serving
from vlrepro.nn.resize import to_square
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

_EXAMPLE = '{"image": "a.png", "question": "Why?", "answer_choices": ["a", "b", "c", "d"]}'
_TRUNCATE = 'set the row\'s "truncate" to true'
_Opener = Callable[[], tuple[Image.Image, np.ndarray]]


def _read(row: Mapping[str, Any], beside: Path, place: str) -> tuple[Question, _Opener]:
    if plain(row.get("rationale_choices")) in (None, []):  # then only the answer is asked for
        row = {**row, "rationale_label": None}
    if "img_fn" in row and "image" not in row and not is_serving():
        item = vcr.read_item(row, place, "")
        return item.question, lambda: vcr.open_picture(item, vcr.images_beside(beside))
    given, boxes = find_user_image(row.get("image"), beside, place), plain(row.get("boxes"))
    names = vcr.object_names(row, boxes, place)

    def opened() -> tuple[Image.Image, np.ndarray]:
        image = open_user_image(given, BACKGROUND, None, place)
        return image, vcr.regions_of(boxes, image.size, len(names), place)

    return read_question(row, "", names, place), opened


def _without_notes(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of a VCR record, only the keys that may be misspelt ones."""
    near = (key for key in row if get_close_matches(str(key), Predictor._row_keys, cutoff=0.9))
    return dict.fromkeys(near) if "img_fn" in row else row


def _may_truncate(row: Mapping[str, Any], place: str) -> bool:
    if (given := plain(row.get("truncate"))) not in (None, True, False):
        raise wrong(place, f"truncate is {shown(given)}", "Write true or false.")
    return bool(given)


def _require_whole_text(model: Model, question: Question, place: str) -> None:
    if model.prompter.is_cut(question):
        fix = f"Shorten the question or its choices, or {_TRUNCATE} to have it cut."
        raise wrong(place, f"the text is longer than {model.text_limit}", fix)


def _require_seen_tags(model: Model, example: Example, place: str) -> None:
    if not tagged(example.question.sentences):
        return
    instead = f"or {_TRUNCATE} to have them read as mere names."
    if not model.max_objects:
        raise wrong(place, "it has tags, but this model sees no box", f"Write words, {instead}")
    if len(example.boxes) == 1:
        raise wrong(place, "it has tags, but no boxes", f"Give its objects' boxes, {instead}")
    givens = [None, *range(len(example.question.answers))]
    if any(model.prompter.prompt(example, given).has_dropped_tags for given in givens):
        problem = f"its tags name more objects than network.max_objects, {model.max_objects}"
        raise wrong(place, problem, f"Tag fewer, {instead}")


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a reasoner.

    For each row, `predict` gives the likeliest `answer` by its number, and the
    `answer_probabilities`. A row has `image`, `question` and `answer_choices`, and may have
    `boxes` and `objects`, to which tags such as [0] refer; or it is one of VCR's records. With
    `rationale_choices` there are also `rationale` and its probabilities, given that answer. If
    `out` names a folder, `figure` is the path of a PNG in it.

    A row is refused if the model would not see all its text and tags, unless it has `truncate`.
    """

    _kind = Model
    _example_row = _EXAMPLE
    _row_keys = (
        "image",
        "question",
        "answer_choices",
        "rationale_choices",
        "boxes",
        "objects",
        "img_fn",
        "metadata_fn",
        "annot_id",
        "truncate",
    )

    def __init__(self, folder: Path) -> None:
        self._model = self._kind(folder, choose_device())
        self._model.load_encoders()

    @property
    def max_objects(self) -> int:
        """How many objects the model sees beside the whole image. With none, it takes no tags."""
        return self._model.max_objects

    def _name_unused_keys(self, rows: PlacedRows) -> None:
        """VCR's records have twenty more, such as the film's name."""
        super()._name_unused_keys([(_without_notes(row), at) for row, at in rows])

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """One by one, so that no row affects another. Their text is checked before any result."""
        model, names = self._model, unused_names(out) if out else iter([])
        side, fit = model.config["image_size"], model.config["fit"]
        checked = []
        for row, place in rows:
            question, opened = _read(row, beside, place)
            if is_strict := not _may_truncate(row, place):
                _require_whole_text(model, question, place)
            checked.append((question, opened, is_strict, place))
        for question, opened, is_strict, place in checked:
            image, boxes = opened()
            example = Example(question, boxes, 0)
            if is_strict:
                _require_seen_tags(model, example, place)
            squares = np.stack([to_square(c, side, fit, BACKGROUND) for c in crops(image, boxes)])
            answers, rationales = answer(model, example, model.from_pixels(squares).__getitem__)
            result: dict[str, Any] = {"annot_id": question.id} if question.id else {}
            for name, shares in {"answer": answers, "rationale": rationales}.items():
                if shares is not None:
                    result |= {name: int(shares.argmax()), f"{name}_probabilities": shares.tolist()}
            if path := next(names, None):
                draw_panels([Panel(image, boxes, question, answers, rationales)], "", path)
                result["figure"] = str(path)
            yield result
