"""A new project's params: a preset, suited to the data and the model that `init` was given.

A family says what it starts from by `Family.fine_tune` and `Family.fine_tune_pipeline`.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vlrepro.config.params import parse_yaml, validate_params
from vlrepro.config.schema import flatten
from vlrepro.data.rows import Rejected, Row
from vlrepro.errors import UserError, say
from vlrepro.families.loading import StoredModel
from vlrepro.families.registry import family_of, family_with_preset, with_variants
from vlrepro.pipeline.family import Family
from vlrepro.project.presets import SPLIT, TUNING_SPLIT, render_preset

if TYPE_CHECKING:  # its module imports torch, which a plain `init` does without
    from vlrepro.pretrained.pipelines import Published

# How many of a source's rows are read, if it is on this machine and if it is not.
_ROWS = 5000
_REMOTE_ROWS = 50


@dataclass(frozen=True)
class StartingModel:
    """One of vlrepro's own trained models, which a new project fine-tunes."""

    family: Family
    folder: Path
    reference: str  # as the project's params name it

    @classmethod
    def find(cls, given: str, family: Family, preset: str, project: Path) -> Self:
        """Find the model that `--from` was `given`, or say why `family` cannot start from it."""
        model = StoredModel.find(given)
        by_hand = "Fine-tune it in a copy of its own project, with train.init_from."
        if model.checkpoints or model.stands_in_for:
            raise UserError(
                f"--from {given} is not a whole model. Finish its run with `dvc repro`, and give "
                "its models/ folder."
            )
        if model.config.get("code"):
            raise UserError(f"--from {given} has code that a new project lacks. {by_hand}")
        theirs = family_of(model.config)
        if not theirs.fine_tune and theirs.convert and theirs.fine_tune_pipeline:
            kind = theirs.variant or theirs.name
            command = f"vlrepro convert OUT --to diffusers --model {shlex.quote(given)}"
            raise UserError(f"--from {given} is a {kind} model. Run `{command}`, and give OUT.")
        if not theirs.fine_tune:
            raise UserError(
                f"--from does not take {theirs.name} models, such as {given}. {by_hand}"
            )
        if theirs.name != family.name:
            raise UserError(
                f"--from {given} is no {family.name} model. Give --family {theirs.name}."
            )
        if theirs.variant != family.variant:
            raise UserError(family.wrong_variant_message.format(given=given, preset=preset))
        folder = model.folder.resolve()
        return cls(family, folder, _for_params(folder, project))

    def recipe(self, preset: Any, image_count: int, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the family's changes to the `preset`'s params, for so many training images."""
        fine_tune = self.family.load(self.family.fine_tune or "")
        return fine_tune(preset, self.folder, self.reference, image_count)


@dataclass(frozen=True)
class StartingPipeline:
    """A diffusers pipeline, which a new project fine-tunes."""

    family: Family
    pipeline: "Published"
    reference: str  # as the project's params name it

    @classmethod
    def find(cls, given: str, family: Family, preset: str, project: Path) -> Self:
        """Find the pipeline that `--from` was `given`, or say why `family` cannot start from it."""
        if not family.open_pipeline:
            raise UserError(family.wrong_variant_message.format(given=given, preset=preset))
        pipeline = family.load(family.open_pipeline)(given)
        root = pipeline.root
        return cls(family, pipeline, root.pinned or _for_params(root.folder.resolve(), project))

    def recipe(self, preset: Any, image_count: int, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Return the family's changes to the `preset`'s params, which may follow the user's."""
        fine_tune = self.family.load(self.family.fine_tune_pipeline or "")
        return fine_tune(preset, self.pipeline, self.reference, image_count, changes)


Start = StartingModel | StartingPipeline


def choose_start(
    family: Family, preset: str, given: str | None, project: Path
) -> tuple[Family, str, Start | None]:
    """Return the family's variant, the preset, and what `--from` was `given`.

    A pipeline turns the default preset into that of the variant which fine-tunes pipelines.
    """
    if given is None:
        return family_with_preset(family.name, preset), preset, None
    if not _names_a_pipeline(given):
        family = family_with_preset(family.name, preset)
        return family, preset, StartingModel.find(given, family, preset, project)
    able = [variant for variant in with_variants(family.name) if variant.open_pipeline]
    if not able:
        raise UserError(f"--from {given} is no {family.name} model. Leave out --family.")
    if preset == "default":
        preset = able[0].default_preset
    family = family_with_preset(family.name, preset)
    return family, preset, StartingPipeline.find(given, family, preset, project)


def _names_a_pipeline(given: str) -> bool:
    """Tell a diffusers pipeline from one of vlrepro's own models, which are never on the hub."""
    path = Path(given).expanduser()
    meant = None
    if found := re.match(r"https?://[^/]+/([^/?#]+/[^/?#]+)", given):
        meant = found[1]
    elif path.name.startswith("models--"):  # a folder of the hub's cache
        meant = path.name.removeprefix("models--").replace("--", "/")
    elif path.name and (path.parent / "model_index.json").is_file():
        meant = str(path.parent)
    if meant:
        raise UserError(f"--from {given} is no pipeline's own folder or hub name. Give {meant}.")
    if path.exists():
        return (path / "model_index.json").is_file() or path.suffix in (".safetensors", ".ckpt")
    return len(path.parts) == 2 and not Path(path.parts[0]).exists() and given[0] not in ".~"


def _for_params(folder: Path, project: Path) -> str:
    """Write a folder's absolute path, or its relative one if it lies in the project."""
    project = project.resolve()
    return (folder.relative_to(project) if folder.is_relative_to(project) else folder).as_posix()


def first_params(
    family: Family,
    preset: str,
    changes: Sequence[tuple[str, Any]],
    source: str | None,
    start: Start | None,
) -> str:
    """Return a new `params.yaml`, which scores validation data. `changes` have the last word."""

    def parsed(text: str) -> Any:
        return validate_params(family.params_type, parse_yaml(text, ""), "params.yaml")

    def rendered(image_count: int, *suited: tuple[str, Any]) -> str:
        recipe = None
        if start:
            recipe = start.recipe(parsed(render_preset(family, preset)), image_count, dict(changes))
        return render_preset(family, preset, [(SPLIT, TUNING_SPLIT), *suited, *changes], recipe)

    params = parsed(rendered(_ROWS))
    suited, counted = {}, None
    if source and family.reader and family.suit_data:
        try:
            rows, counted = _survey(family.load(family.reader), params, source)
            suited = flatten(family.load(family.suit_data)(params, rows, counted))
        except UserError as error:
            if start:  # its recipe depends on the images
                raise UserError(f"{error} `init` takes params as --set KEY=VALUE.") from None
            mend = "Mend that in the project; `vlrepro inspect` there shows the result."
            say(f"Warning: {error}\n{mend}")
    image_count = counted or _ROWS
    if start:
        image_count = min(image_count, params.data.limit or image_count)
        guess = "" if counted else " That is a guess; each train.steps sets the length."
        say(f"The recipe is for {image_count} training pictures.{guess}")
    return rendered(image_count, *suited.items())


def _survey(reader: Any, params: Any, source: str) -> tuple[list[Row], int | None]:
    """Return a source's first usable rows, and if those are all, its number of training images."""
    opened = reader(replace(params, data=replace(params.data, source=source)))
    rows = list(islice(opened.rows(), _REMOTE_ROWS if opened.remote else _ROWS))
    usable = [row for row in rows if row.captions and not isinstance(row.image, Rejected)]
    training = (row for row in usable if row.split not in ("valid", "test"))
    image_count = len({row.name if row.is_link else row.place for row in training})
    return usable, image_count if len(rows) < _ROWS and not opened.remote else None
