"""The model that a page shows, with its project's params, checkpoints and held-out examples."""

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

EXAMPLES = 4  # on a page
_CANDIDATES = 100  # the held-out rows that they are chosen from


@dataclass(frozen=True)
class DemoModel:
    """What `vlrepro demo` gives the function that builds a family's page."""

    family: Family
    config: Mapping[str, Any]
    model: Any  # its predictor
    project: Path | None
    scratch: Path  # the page serves only its folder "served", and keeps files there for a while
    at_checkpoint: Callable[[str], Any]  # loads the predictor of one of `checkpoints`

    def new_folder(self) -> Path:
        """Make an empty folder whose files the page may serve."""
        return Path(tempfile.mkdtemp(dir=self.scratch / "served"))

    def saved(self, picture: Image.Image | None) -> str | None:
        """Save a result as a new file, and return its path.

        Given equal pictures, gradio would rewrite one file while a browser reads it.
        """
        if picture is None:
            return None
        path = self.new_folder() / "picture.png"
        picture.save(path)
        return str(path)

    def example_file(self, name: str) -> Path:
        """Return a new path for an example, which lasts as long as the server."""
        return Path(tempfile.mkdtemp(dir=self.scratch), name)

    def example_picture(self, picture: Image.Image | np.ndarray) -> str:
        """Save an example picture, and return its path."""
        path = self.example_file("picture.png")
        Image.fromarray(np.asarray(picture)).save(path)
        return str(path)

    def checkpoints(self) -> list[str]:
        """List the checkpoints of the project's current runs, as `NETWORK=STEP`."""
        runs = current_runs(self.project)[0].items() if self.project else []
        return [f"{name}={step}" for name, kept in runs for step in kept if step != "last"]

    @cached_property
    def params(self) -> Any:
        """The project's params, or None if there are none that can be read."""
        if self.project:
            with suppress(UserError, OSError):  # the project may be of an earlier version
                values = migrated(read_yaml(self.project / "params.yaml"))
                return validate_params(self.family.params_type, values, "params.yaml")
        return None

    def held_out(self) -> list[Row]:
        """Return a few held-out rows, if the project has them. A model never carries data."""
        if self.project and self.params:
            with suppress(UserError, OSError, StopIteration), chdir(self.project):
                stage = next(stage for stage in self.family.stages if stage.name == EVALUATE)
                held_out_rows = self.family.load(stage.functions["rows"])
                rows = list(islice(held_out_rows(self.params), _CANDIDATES))
                stride = max(len(rows) // EXAMPLES, 1)  # neighbouring rows are alike
                return rows[::stride][:EXAMPLES]
        return []

    def default_params(self) -> Any:
        """Read the family's default preset."""
        return read_params(self.family.params_type, self.family.presets[self.family.default_preset])

    def trained_on(self) -> str:
        """Describe the training data, without a path that a screenshot would give away."""
        data = getattr(self.params, "data", None)
        source = Path(str(getattr(data, "source", ""))).name
        credit = self.config.get("data_credit") or getattr(data, "credit", None)
        sentences = [f"The source “{source}”."] if source else []
        if credit:
            sentences.append(credit)
        return " ".join(sentences) or "The model does not say."
