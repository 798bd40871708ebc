"""Lets a family suit a new project's params to the data and the model that `init` was given."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from vlrepro.config.params import parse_yaml, validate_params
from vlrepro.config.schema import flatten
from vlrepro.data.rows import Rejected, Row
from vlrepro.errors import UserError, say
from vlrepro.families.loading import StoredModel
from vlrepro.pipeline.family import Family
from vlrepro.project.presets import render_preset

_ROWS, _REMOTE_ROWS = 5000, 50


def starting_model(given: str, family: Family) -> Path:
    model = StoredModel.find(given)
    by_hand = "Fine-tune it in a copy of its own project, with train.init_from."
    if model.checkpoints or model.stands_in_for:
        raise UserError(
            f"--from {given} is not a whole model. Finish its run with `dvc repro`, and give its "
            "models/ folder."
        )
    if not family.fine_tune or model.config["family"] != family.name:
        raise UserError(
            f"--from {given} is a {model.config['family']} model, and the new project is for "
            f"{family.name}. --from takes only text-to-image. {by_hand}"
        )
    if model.config.get("code"):
        raise UserError(f"--from {given} has code of its own, which a new project lacks. {by_hand}")
    return model.folder.resolve()


def _survey(family: Family, params: Any, source: str) -> tuple[list[Row], int | None]:
    """Its first usable rows, and the pictures that are not held out, if those rows are all."""
    assert family.reader
    try:
        opened = family.load(family.reader)(
            replace(params, data=replace(params.data, source=source))
        )
        rows = list(islice(opened.rows(), _REMOTE_ROWS if opened.remote else _ROWS))
    except UserError as error:  # no reason to make no project
        say(
            f"Warning: {error}\nMend that in the project; `vlrepro inspect` there shows the result."
        )
        return [], None
    usable = [row for row in rows if row.captions and not isinstance(row.image, Rejected)]
    training = (row for row in usable if row.split not in ("valid", "test"))
    pictures = len({row.name if row.is_link else row.place for row in training})
    return usable, pictures if len(rows) < _ROWS and not opened.remote else None


def first_params(
    family: Family,
    preset: str,
    changes: Sequence[tuple[str, Any]],
    source: str | None,
    model: Path | None,
) -> str:
    """The user's `changes` have the last word."""

    def parsed(text: str) -> Any:
        return validate_params(family.params_type, parse_yaml(text, ""), "params.yaml")

    def rendered(pictures: int | None, *suited: tuple[str, Any]) -> str:
        tuning = None
        if model and family.fine_tune:
            plain = parsed(render_preset(family, preset))
            tuning = family.load(family.fine_tune)(plain, model, pictures)
        return render_preset(family, preset, [*suited, *changes], tuning)

    text = rendered(None)
    if not (source and family.reader and family.suit_data):
        return text
    rows, pictures = _survey(family, params := parsed(text), source)
    suited = family.load(family.suit_data)(params, rows, pictures)
    return rendered(pictures, *flatten(suited).items())
