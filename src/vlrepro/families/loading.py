"""Opens a trained model with the code that it was scored with, or says that it cannot."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vlrepro.errors import UserError, say, some_of
from vlrepro.families.hosting import HostedModel
from vlrepro.families.registry import find_family
from vlrepro.io.files import read_manifest
from vlrepro.io.layout import MODEL_CODE
from vlrepro.pipeline.code import Source, files_of
from vlrepro.pipeline.predicting import BasePredictor
from vlrepro.pipeline.stock import EDITS, STOCK, edited, trained_with_edits

AFFECTS_RESULTS = False


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    config: Mapping[str, Any]

    @classmethod
    def find(cls, folder: str | os.PathLike[str]) -> Self:
        """Given the model's folder, or its project's."""
        path = Path(folder).expanduser()
        if (path / "models" / "config.json").is_file():
            path /= "models"
        if not path.is_dir():
            raise UserError(
                f"The model folder {path} does not exist. Train one with `dvc repro`, "
                "or give the path of a trained project's models/ folder."
            )
        config = read_manifest(
            path / "config.json",
            remedy="Give a whole models/ folder; `dvc repro` completes it in the evaluate stage.",
        )
        if "family" not in config:
            raise UserError(f"{path} is only a part of a model. Give the whole models/ folder.")
        return cls(path, config)

    def code_to_run(self, trust_code: bool) -> Path | None:
        """The folder of the code that it carries, or None if the running code is the one to use."""
        source, carried = Source(), (self.folder / MODEL_CODE.name).resolve()
        if trained_with_edits(self.folder) != self.config.get(EDITS, {}):
            raise UserError(
                f"{self.folder} has a network that was trained with other code after the model was "
                "completed. Run `dvc repro evaluate` in its project."
            )
        if "code" not in self.config:
            self._warn_of_edits(source)
            return None
        other = [
            unit for unit, digest in self.config["code"].items() if source.hash(unit) != digest
        ]
        if not other:
            return None
        if source.root == carried or not (carried / "vlrepro").is_dir():
            raise UserError(
                f"{carried} does not hold the code that the model was made with. Copy the model "
                "folder again, whole, or run `dvc repro`."
            )
        if not trust_code:
            raise UserError(
                f"{self.folder} was made with other code than is running here, in "
                f"{some_of(files_of(other), 3)}. It carries that code in {carried}. If you trust "
                "it, give --trust-code, or trust_code=True in Python. In its own project, "
                "`dvc repro` brings the model up to date with your edits."
            )
        return carried

    def _warn_of_edits(self, source: Source) -> None:
        if not (source.root / STOCK).is_file():
            return
        family = find_family(self.config["family"])
        running = source.reach(
            [family.absolute(family.predictor)], [family.absolute(family.params)]
        )
        if changed := edited(source, running.hashes):
            say(
                f"Warning: {self.folder} has no record of this project's edits to "
                f"{some_of(files_of(changed), 3)}, which now run on its weights. `dvc repro` "
                "brings the project's own model up to date."
            )

    def predictor(self) -> BasePredictor:
        family = find_family(self.config["family"])
        return family.load(family.predictor)(self.folder)


def load_model(folder: str | os.PathLike[str], trust_code: bool) -> BasePredictor | HostedModel:
    model = StoredModel.find(folder)
    code = model.code_to_run(trust_code)
    return HostedModel(model.folder, code) if code else model.predictor()
