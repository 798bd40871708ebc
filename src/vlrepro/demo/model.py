"""A model on show, with what its project knows about it."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlrepro.config.migrations import migrated
from vlrepro.config.params import read_params, read_yaml, validate_params
from vlrepro.errors import UserError
from vlrepro.pipeline.drafts import current_runs
from vlrepro.pipeline.family import EVALUATE, Family
from vlrepro.pipeline.predicting import Row

EXAMPLES, _LOOKED_AT = 4, 100


@dataclass(frozen=True)
class DemoModel:
    family: Family
    config: Mapping[str, Any]
    model: Any  # its predictor
    project: Path | None
    scratch: Path  # the page serves only its folder "served", and keeps files there for a while
    at_checkpoint: Callable[[str], Any]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch / "served"))

    def saved(self, picture: Image.Image | None) -> str | None:
        """Given equal pictures, gradio would rewrite one file while a browser reads it."""
        if picture is None:
            return None
        picture.save(path := self.new_folder() / "picture.png")
        return str(path)

    def example_file(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), name)

    def example_picture(self, picture: Image.Image | np.ndarray) -> str:
        Image.fromarray(np.asarray(picture)).save(path := self.example_file("picture.png"))
        return str(path)

    def checkpoints(self) -> list[str]:
        runs = current_runs(self.project)[0].items() if self.project else []
        return [f"{name}={step}" for name, kept in runs for step in kept if step != "last"]

    @cached_property
    def params(self) -> Any:
        """Its project's, or None."""
        if self.project:
            with suppress(UserError, OSError):  # the project may be of an earlier version
                values = migrated(read_yaml(self.project / "params.yaml"))
                return validate_params(self.family.params_type, values, "params.yaml")
        return None

    def held_out(self) -> list[Row]:
        """A few, if its project has them. A model itself never carries any data."""
        if self.project and self.params:
            with suppress(UserError, OSError, StopIteration), chdir(self.project):
                stage = next(stage for stage in self.family.stages if stage.name == EVALUATE)
                rows = list(
                    islice(self.family.load(stage.functions["rows"])(self.params), _LOOKED_AT)
                )
                return rows[:: max(len(rows) // EXAMPLES, 1)][:EXAMPLES]  # neighbours are alike
        return []

    def default_params(self) -> Any:
        return read_params(self.family.params_type, self.family.presets[self.family.default_preset])

    def trained_on(self) -> str:
        """Without a folder's path, which a screenshot would give away."""
        data = getattr(self.params, "data", None)
        source = Path(str(getattr(data, "source", ""))).name
        credit = self.config.get("data_credit") or getattr(data, "credit", None)
        said = [source and f"The source “{source}”.", credit]
        return " ".join(filter(None, said)) or "The model does not say."
