"""Lets a family suit a new project's params to the data and the model that `init` was given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

from vlrepro.config.params import parse_yaml, validate_params
from vlrepro.config.schema import flatten
from vlrepro.data.rows import Rejected, Row
from vlrepro.errors import UserError, say
from vlrepro.families.loading import StoredModel
from vlrepro.families.registry import find_family
from vlrepro.pipeline.family import Family
from vlrepro.project.presets import render_preset

_ROWS, _REMOTE_ROWS = 5000, 50


@dataclass(frozen=True)
class StartingModel:
    folder: Path
    named: str  # as the project's params have it

    @classmethod
    def find(cls, given: str, family: Family, project: Path) -> Self:
        model = StoredModel.find(given)
        theirs, folder, project = model.config["family"], model.folder.resolve(), project.resolve()
        by_hand = "Fine-tune it in a copy of its own project, with train.init_from."
        if model.checkpoints or model.stands_in_for:
            raise UserError(
                f"--from {given} is not a whole model. Finish its run with `dvc repro`, and give "
                "its models/ folder."
            )
        if model.config.get("code"):
            raise UserError(f"--from {given} has code that a new project lacks. {by_hand}")
        if not find_family(theirs).fine_tune:
            raise UserError(f"--from does not take {theirs} models, such as {given}. {by_hand}")
        if theirs != family.name:
            raise UserError(f"--from {given} is no {family.name} model. Give --family {theirs}.")
        is_inside = folder.is_relative_to(project)
        return cls(folder, (folder.relative_to(project) if is_inside else folder).as_posix())


def _survey(reader: Any, params: Any, source: str) -> tuple[list[Row], int | None]:
    """Its first usable rows, and the pictures that are not held out, if those rows are all."""
    opened = reader(replace(params, data=replace(params.data, source=source)))
    rows = list(islice(opened.rows(), _REMOTE_ROWS if opened.remote else _ROWS))
    usable = [row for row in rows if row.captions and not isinstance(row.image, Rejected)]
    training = (row for row in usable if row.split not in ("valid", "test"))
    pictures = len({row.name if row.is_link else row.place for row in training})
    return usable, pictures if len(rows) < _ROWS and not opened.remote else None


def first_params(
    family: Family,
    preset: str,
    changes: Sequence[tuple[str, Any]],
    source: str | None,
    model: StartingModel | None,
) -> str:
    """The user's `changes` have the last word."""

    def parsed(text: str) -> Any:
        return validate_params(family.params_type, parse_yaml(text, ""), "params.yaml")

    def rendered(pictures: int, *suited: tuple[str, Any]) -> str:
        tuning = None
        if model and family.fine_tune:
            plain = parsed(render_preset(family, preset))
            tuning = family.load(family.fine_tune)(plain, model.folder, model.named, pictures)
        return render_preset(family, preset, [*suited, *changes], tuning)

    params, suited, counted = parsed(rendered(_ROWS)), {}, None
    if source and family.reader and family.suit_data:
        try:
            rows, counted = _survey(family.load(family.reader), params, source)
            suited = flatten(family.load(family.suit_data)(params, rows, counted))
        except UserError as error:
            if model:  # its recipe depends on the pictures
                raise UserError(f"{error} `init` takes params as --set KEY=VALUE.") from None
            mend = "Mend that in the project; `vlrepro inspect` there shows the result."
            say(f"Warning: {error}\n{mend}")
    pictures = counted or _ROWS
    if model:
        pictures = min(pictures, params.data.limit or pictures)
        guess = "" if counted else " That is a guess; each train.steps sets the length."
        say(f"The recipe is for {pictures} training pictures.{guess}")
    return rendered(pictures, *suited.items())
