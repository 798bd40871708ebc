"""A trained reasoner as users meet it: in Python, on the command line and inside MLflow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.data.given import given_image, open_given, unused_names
from vlrepro.data.resize import to_square
from vlrepro.engine.device import choose_device
from vlrepro.errors import UserError, say
from vlrepro.families.reasoning import vcr
from vlrepro.families.reasoning.answering import answer
from vlrepro.families.reasoning.figure import Panel, draw_panels
from vlrepro.families.reasoning.model import Model
from vlrepro.families.reasoning.prepared import Example
from vlrepro.families.reasoning.prompts import Prompt
from vlrepro.families.reasoning.questions import Question, plain, read_question
from vlrepro.families.reasoning.regions import BACKGROUND, crops
from vlrepro.io.serving import is_serving
from vlrepro.pipeline.predicting import BasePredictor, PlacedRows

_EXAMPLE = '{"image": "a.png", "question": "Why?", "answer_choices": ["a", "b", "c", "d"]}'
_Opener = Callable[[], tuple[Image.Image, np.ndarray]]


def _read(row: Mapping[str, Any], beside: Path, place: str) -> tuple[Question, _Opener]:
    if not isinstance(row, Mapping):
        raise UserError(f"{place}: a row must be a mapping, such as {_EXAMPLE}.")
    if plain(row.get("rationale_choices")) in (None, []):  # then only the answer is asked for
        row = {**row, "rationale_label": None}
    if "img_fn" in row and "image" not in row and not is_serving():
        item = vcr.read_item(row, place, "")
        return item.question, lambda: vcr.open_picture(item, vcr.images_beside(beside))
    given, boxes = given_image(row.get("image"), beside, place), plain(row.get("boxes"))
    names = vcr.object_names(row, boxes, place)

    def opened() -> tuple[Image.Image, np.ndarray]:
        image = open_given(given, BACKGROUND, None, place)
        return image, vcr.regions_of(boxes, image.size, len(names), place)

    return read_question(row, "", names, place), opened


def _without_notes(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of a VCR record, only the keys that may be misspelt ones."""
    near = (key for key in row if get_close_matches(str(key), Predictor._row_keys, cutoff=0.9))
    return dict.fromkeys(near) if "img_fn" in row else row


def _warn_of_limits(model: Model, prompts: Sequence[Prompt], place: str) -> None:
    if any(prompt.is_cut for prompt in prompts):
        say(f"Warning: {place} is longer than {model.text_limit}, and was cut to fit.")
    if any(prompt.has_dropped_tags for prompt in prompts):
        say(f"Warning: {place} has tags {model.tag_limit}.")


class Predictor(BasePredictor):
    """What `vlrepro.load` returns for a reasoner.

    For each row, `predict` gives the likeliest `answer` by its number, and the
    `answer_probabilities`. A row has `image`, `question` and `answer_choices`, and may have
    `boxes` and `objects`, to which tags such as [0] refer; or it is one of VCR's records. With
    `rationale_choices` there are also `rationale` and its probabilities, given that answer. If
    `out` names a folder, `figure` is the path of a PNG in it.
    """

    _kind = Model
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
    )

    def __init__(self, folder: Path) -> None:
        self._model = self._kind(folder, choose_device())
        self._model.load_encoders()

    def _name_unused_keys(self, rows: PlacedRows) -> None:
        """VCR's records have twenty more, such as the film's name."""
        given = ((row, at) for row, at in rows if isinstance(row, Mapping))
        super()._name_unused_keys([(_without_notes(row), at) for row, at in given])

    def _results(
        self, rows: PlacedRows, beside: Path, out: Path | None
    ) -> Iterator[dict[str, Any]]:
        """One by one, so that no row affects another. Their text is checked before any result."""
        model, names = self._model, unused_names(out) if out else iter([])
        side, fit = model.config["image_size"], model.config["fit"]
        for (question, opened), place in [(_read(row, beside, at), at) for row, at in rows]:
            image, boxes = opened()
            squares = np.stack([to_square(c, side, fit, BACKGROUND) for c in crops(image, boxes)])
            example = Example(question, boxes, 0)
            answers, rationales = answer(model, example, model.from_pixels(squares).__getitem__)
            result: dict[str, Any] = {"annot_id": question.id} if question.id else {}
            for name, shares in {"answer": answers, "rationale": rationales}.items():
                if shares is not None:
                    result |= {name: int(shares.argmax()), f"{name}_probabilities": shares.tolist()}
            givens = [None] if rationales is None else [None, result["answer"]]
            _warn_of_limits(
                model, [model.prompter.prompt(example, given) for given in givens], place
            )
            if path := next(names, None):
                draw_panels([Panel(image, boxes, question, answers, rationales)], "", path)
                result["figure"] = str(path)
            yield result
