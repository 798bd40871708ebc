"""Lets a family suit a new project's params to the data and the model that `init` was given."""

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

_ROWS, _REMOTE_ROWS = 5000, 50
_LATENT = "latent"


@dataclass(frozen=True)
class StartingModel:
    family: Family
    folder: Path
    named: str  # as the project's params have it

    @classmethod
    def find(cls, given: str, family: Family, project: Path) -> Self:
        model = StoredModel.find(given)
        theirs, folder = model.config["family"], model.folder.resolve()
        by_hand = "Fine-tune it in a copy of its own project, with train.init_from."
        if model.checkpoints or model.stands_in_for:
            raise UserError(
                f"--from {given} is not a whole model. Finish its run with `dvc repro`, and give "
                "its models/ folder."
            )
        if model.config.get("code"):
            raise UserError(f"--from {given} has code that a new project lacks. {by_hand}")
        if family_of(model.config).variant == _LATENT:
            command = f"vlrepro convert OUT --to diffusers --model {shlex.quote(given)}"
            raise UserError(f"--from {given} is a latent model. Run `{command}`, and give OUT.")
        if not family_of(model.config).fine_tune:
            raise UserError(f"--from does not take {theirs} models, such as {given}. {by_hand}")
        if theirs != family.name:
            raise UserError(f"--from {given} is no {family.name} model. Give --family {theirs}.")
        if family.variant:
            raise UserError(f"--from {given} is a cascade. Give a --preset that is not latent.")
        return cls(family, folder, _for_params(folder, project))

    def recipe(self, preset: Any, pictures: int, changes: Mapping[str, Any]) -> dict[str, Any]:
        fine_tune = self.family.load(self.family.fine_tune or "")
        return fine_tune(preset, self.folder, self.named, pictures)


@dataclass(frozen=True)
class StartingPipeline:
    pipeline: "Published"
    named: str

    @classmethod
    def find(cls, given: str, project: Path) -> Self:
        from vlrepro.families.text_to_image.latent.starting import open_pipeline

        root = (pipeline := open_pipeline(given)).root
        return cls(pipeline, root.pinned or _for_params(root.folder.resolve(), project))

    def recipe(self, preset: Any, pictures: int, changes: Mapping[str, Any]) -> dict[str, Any]:
        from vlrepro.families.text_to_image.latent.starting import from_pipeline

        return from_pipeline(preset, self.pipeline, self.named, pictures, changes)


Start = StartingModel | StartingPipeline


def _for_params(folder: Path, project: Path) -> str:
    is_inside = folder.is_relative_to(project := project.resolve())
    return (folder.relative_to(project) if is_inside else folder).as_posix()


def _names_a_pipeline(given: str) -> bool:
    """Or else one of vlrepro's own models, which are never on the hub."""
    path, meant = Path(given).expanduser(), None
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


def choose_start(
    family: Family, preset: str, given: str | None, project: Path
) -> tuple[Family, str, Start | None]:
    """The family or its variant, the preset, and what `--from` was `given`."""
    if given is None or not _names_a_pipeline(given):
        family = family_with_preset(family.name, preset)
        return family, preset, None if given is None else StartingModel.find(given, family, project)
    if _LATENT not in [each.variant for each in with_variants(family.name)]:
        raise UserError(f"--from {given} is no {family.name} model. Leave out --family.")
    preset = _LATENT if preset == "default" else preset
    if not (family := family_with_preset(family.name, preset)).variant:
        raise UserError(
            f"--preset {preset} is a pixel cascade's, and --from {given} a diffusers pipeline. "
            "Leave out --preset, or give latent-smoke for a short trial."
        )
    return family, preset, StartingPipeline.find(given, project)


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
    model: Start | None,
) -> str:
    """Writes a new project's params, which score validation data. `changes` have the last word."""

    def parsed(text: str) -> Any:
        return validate_params(family.params_type, parse_yaml(text, ""), "params.yaml")

    def rendered(pictures: int, *suited: tuple[str, Any]) -> str:
        tuning = None
        if model:
            tuning = model.recipe(parsed(render_preset(family, preset)), pictures, dict(changes))
        return render_preset(family, preset, [(SPLIT, TUNING_SPLIT), *suited, *changes], tuning)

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
