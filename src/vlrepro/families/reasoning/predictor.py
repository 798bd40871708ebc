"""A trained reasoner as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlrepro.data.user_images import find_user_image, open_user_image, unused_names
from vlrepro.families.reasoning.figures import Panel, plot_panels
from vlrepro.families.reasoning.model import Model, answer
from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.questions import (
    Question,
    excerpt,
    item_error,
    json_value,
    read_question,
    tagged_objects,
)
from vlrepro.families.reasoning.sources import (
    BACKGROUND,
    crops,
    images_beside,
    object_names,
    open_regions,
    read_item,
    regions_of,
)
from vlrepro.io.serving import is_serving
from vlrepro.nn.resize import to_square
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows, Row

_TRUNCATE = 'set the row\'s "truncate" to true'
_Opener = Callable[[], tuple[Image.Image, np.ndarray]]  # returns an image, and its regions' boxes


class ChoicePredictor(BasePredictor):
    """What `vlrepro.load` returns for a reasoner.

    For each row, `predict` gives the likeliest `answer` by its number, and the
    `answer_probabilities`. A row has `image`, `question` and `answer_choices`, and may have
    `boxes` and `objects`, to which tags such as [0] refer; or it is one of VCR's records. With
    `rationale_choices` there are also `rationale` and its probabilities, given that answer. If
    `out` names a folder, `figure` is the path of a PNG in it.

    A row is refused if the model would not see all its text and tags, unless it has `truncate`.
    """

    _example_row = '{"image": "a.png", "question": "Why?", "answer_choices": ["a", "b", "c", "d"]}'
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

    def __init__(self, inner: Model) -> None:
        self.inner = inner
        inner.load_image_encoder()  # now, since a later run may replace the folder

    @property
    def max_objects(self) -> int:
        """How many objects the model sees beside the entire image. With none, it takes no tags."""
        return self.inner.max_objects

    def _name_unused_keys(self, rows: PlacedRows) -> None:
        """Pass over the twenty further keys of VCR's records, unless one may be misspelt."""

        def may_be_ours(key: object) -> bool:
            return bool(get_close_matches(str(key), self._row_keys, cutoff=0.9))

        checked = [
            (dict.fromkeys(filter(may_be_ours, row)) if "img_fn" in row else row, place)
            for row, place in rows
        ]
        super()._name_unused_keys(checked)

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """Check the text of all rows, and then answer each alone, so that none affects another."""
        paths = unused_names(out) if out else None
        for request in [_read_request(self.inner, row, beside, place) for row, place in rows]:
            panel = _answer_request(self.inner, request)
            result = _as_result(panel)
            if paths:
                path = next(paths)
                plot_panels([panel], "", path)
                result["figure"] = str(path)
            yield result


class _Request(NamedTuple):
    """A row whose text is checked, and whose image is not yet open."""

    question: Question
    open: _Opener
    may_truncate: bool
    place: str


def _read_request(model: Model, row: Row, beside: Path, place: str) -> _Request:
    question, opener = _read_row(row, beside, place)
    may_truncate = json_value(row.get("truncate"))
    if may_truncate not in (None, True, False):
        raise item_error(place, f"truncate is {excerpt(may_truncate)}", "Write true or false.")
    if not may_truncate and model.prompter.is_cut(question):
        fix = f"Shorten the question or its choices, or {_TRUNCATE} to have it cut."
        raise item_error(place, f"the text is longer than {model.text_limit}", fix)
    return _Request(question, opener, bool(may_truncate), place)


def _read_row(row: Row, beside: Path, place: str) -> tuple[Question, _Opener]:
    """Read one of VCR's records, or a row with an `image`."""
    if json_value(row.get("rationale_choices")) in (None, []):  # only the answer is asked for
        row = {**row, "rationale_label": None}
    if "img_fn" in row and "image" not in row and not is_serving():
        item = read_item(row, place, "")
        return item.question, lambda: open_regions(item, images_beside(beside))
    given = find_user_image(row.get("image"), beside, place)
    boxes = json_value(row.get("boxes"))
    names = object_names(row, boxes, place)

    def open_given() -> tuple[Image.Image, np.ndarray]:
        image = open_user_image(given, BACKGROUND, None, place)
        return image, regions_of(boxes, image.size, len(names), place)

    return read_question(row, "", names, place), open_given


def _answer_request(model: Model, request: _Request) -> Panel:
    image, boxes = request.open()
    example = Example(request.question, boxes, first_region=0)
    if not request.may_truncate:
        _require_seen_tags(model, example, request.place)
    side, fit = model.config["image_size"], model.config["fit"]
    pixels = np.stack([to_square(crop, side, fit, BACKGROUND) for crop in crops(image, boxes)])
    regions = model.from_pixels(pixels)
    answers, rationales = answer(model, example, lambda numbers: regions[numbers])
    return Panel(image, boxes, request.question, answers, rationales)


def _require_seen_tags(model: Model, example: Example, place: str) -> None:
    if not tagged_objects(example.question.sentences):
        return
    instead = f"or {_TRUNCATE} to have them read as mere names."
    if not model.max_objects:
        problem = "it has tags, but this model sees no box"
        raise item_error(place, problem, f"Write words, {instead}")
    if len(example.boxes) == 1:
        raise item_error(place, "it has tags, but no boxes", f"Give its objects' boxes, {instead}")
    given_answers = [None, *range(len(example.question.answers))]
    if any(model.prompter.prompt(example, given).has_dropped_tags for given in given_answers):
        problem = f"its tags name more objects than network.max_objects, {model.max_objects}"
        raise item_error(place, problem, f"Tag fewer, {instead}")


def _as_result(panel: Panel) -> dict[str, Any]:
    result: dict[str, Any] = {}
    if panel.question.id:
        result["annot_id"] = panel.question.id
    for step, probabilities in {"answer": panel.answers, "rationale": panel.rationales}.items():
        if probabilities is not None:
            result[step] = int(probabilities.argmax())
            result[f"{step}_probabilities"] = probabilities.tolist()
    return result
