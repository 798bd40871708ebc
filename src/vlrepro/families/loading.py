"""Opens a trained model, if it is complete and can run with the code that it was made with."""

import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vlrepro.errors import UserError, listed, say, some_of
from vlrepro.families.hosting import HostedModel
from vlrepro.families.registry import family_of
from vlrepro.io.importing import is_model_code, project_source, use_source
from vlrepro.io.layout import LAST_MODEL, MODEL_CODE, MODELS
from vlrepro.io.provenance import SOURCE
from vlrepro.pipeline.code import Source, describe, file_of, files_of
from vlrepro.pipeline.drafts import Assembly, draft_of, find_checkpoints, project_of
from vlrepro.pipeline.model_store import (
    CONFIG,
    UNCHECKED,
    UNEDITED_HASHES,
    differing_code,
    edited,
    read_complete_config,
)
from vlrepro.pipeline.predicting import BasePredictor

AFFECTS_RESULTS = False


@dataclass(frozen=True)
class StoredModel:
    """A complete model on disk, or the checkpoints from which one is assembled."""

    folder: Path
    config: Mapping[str, Any]
    checkpoints: Sequence[Path] = ()  # then `folder` is the draft of the first
    stands_in_for: Path | None = None  # a project's models/, which is incomplete

    @classmethod
    def find(cls, given: str | os.PathLike[str], wishes: Sequence[str] = ()) -> Self:
        """Find the model in a model's folder, a project or a checkpoint file.

        `wishes` are values of --checkpoint, which choose among a project's checkpoints.
        """
        path = Path(given).expanduser()
        if (path / MODELS / CONFIG).is_file() or (path / "dvc.yaml").is_file():
            path /= MODELS
        if wishes and path.name != MODELS.name:
            raise UserError(f"--checkpoint needs a project as --model, and {path} is none.")
        if wishes or path.is_file():
            checkpoints = find_checkpoints(path.parent, wishes) if wishes else [path]
            draft = draft_of(checkpoints[0])
            return cls(draft, read_complete_config(draft), checkpoints)
        try:
            if not path.is_dir():
                raise UserError(
                    f"The model folder {path} does not exist. Train one with `dvc repro`, "
                    "or give the path of a trained project's models/ folder."
                )
            config = read_complete_config(path)
        except UserError:
            if path.name != MODELS.name or not (last := path.parent / LAST_MODEL).is_dir():
                raise
            return cls(last, read_complete_config(last), stands_in_for=path)
        if "networks" in config and "params" in config:
            raise UserError(f"{path} lacks the weights. Give one of the checkpoints beside it.")
        return cls(path, config)

    @property
    def project(self) -> Path | None:
        """The project that the model belongs to, unless it is a copy elsewhere."""
        folder = (self.stands_in_for or self.folder).absolute()
        above = project_of(self.checkpoints[0]) if self.checkpoints else folder.parent
        is_its_own = self.checkpoints or folder.name == MODELS.name
        return above if is_its_own and (above / "dvc.yaml").is_file() else None

    @property
    def has_edited_code(self) -> bool:
        return "code" in self.config and UNCHECKED not in self.config

    @property
    def carried_code(self) -> Path:
        return (self.folder / MODEL_CODE.name).resolve()

    def code_unlike(self, source: Path) -> list[str]:
        """List the units in which the code in `source` is not what the model was made with."""
        return differing_code(Source(source), self.config.get("code", {}), self.carried_code)

    def code_to_run(self, trust_code: bool, source: Path = SOURCE) -> Path | None:
        """Return the folder of the code that the model carries, or None to use that in `source`."""
        carried = self.carried_code
        if not (other := self.code_unlike(source)):
            return None
        if source == carried or not (carried / "vlrepro").is_dir():
            raise UserError(
                f"{carried} does not hold the code that the model was made with. Copy the model "
                "folder again, whole, or run `dvc repro`."
            )
        if not trust_code:
            is_older = self.project and not project_source(self.project)
            first = "`vlrepro upgrade` has run there and " if is_older else ""
            raise UserError(
                f"{self.folder} was made with other code than is running here, in "
                f"{listed(describe(other), 3)}. It carries that code in {carried}. If you trust "
                "it, give --trust-code, or trust_code=True in Python. With its own project as "
                f"the working folder it needs neither, once {first}`dvc repro` brings the model up "
                "to date with your edits."
            )
        return carried

    def doubts(self) -> list[str]:
        """List the warnings about the model itself, without what has changed in its project."""
        doubts, source = [], Source()
        if self.stands_in_for:
            doubts.append(
                f"{self.stands_in_for} is not whole, as while a new model trains, so this is the "
                f"last whole model, in {self.folder}."
            )
        if "code" not in self.config and (source.root / UNEDITED_HASHES).is_file():
            family = family_of(self.config)
            predictor, params = map(family.absolute, (family.predictor, family.params))
            if changed := edited(source, source.reach([predictor], [params]).hashes):
                doubts.append(
                    f"{self.folder} has no record of this project's edits to "
                    f"{some_of(files_of(changed), 3)}, which now run on its weights."
                )
        return doubts

    def predictor(self) -> BasePredictor:
        """Load the model with the running code."""
        family = family_of(self.config)
        if not self.checkpoints:
            return family.load(family.predictor)(self.folder)
        scratch = tempfile.TemporaryDirectory(prefix="vlrepro-checkpoint-")
        try:
            Assembly(self.checkpoints, Path(scratch.name)).complete(family)
            predictor = family.load(family.predictor)(Path(scratch.name))
        except BaseException:
            scratch.cleanup()
            raise
        weakref.finalize(predictor, scratch.cleanup)  # it may read a part only when that is needed
        return predictor


def load_model(folder: str | os.PathLike[str], trust_code: bool) -> BasePredictor | HostedModel:
    """Load a model for `vlrepro.load`, with the running code or that of the project around.

    If it needs the code that it carries, it runs in a child process.
    """
    model, source = StoredModel.find(folder), SOURCE
    if not is_model_code() and (project := project_source(Path())):
        use_source(project, [])  # so that a call can name a function of the project's
        source = project if model.code_unlike(SOURCE) else SOURCE
    if not (code := model.code_to_run(trust_code, source)):
        try:
            use_source(source, set(map(file_of, model.config.get("code", {}))))
        except UserError:
            if not trust_code:
                raise
            code = model.carried_code
    if doubts := model.doubts():
        say(f"Warning: {' '.join(doubts)}")
    if code:
        return HostedModel(model.checkpoints[0] if model.checkpoints else model.folder, code)
    return model.predictor()
