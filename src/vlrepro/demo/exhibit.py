"""A model on show, with what its project knows about it."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from vlrepro.config.params import read_params, read_yaml
from vlrepro.errors import UserError
from vlrepro.pipeline.assembly import latest_runs
from vlrepro.pipeline.family import EVALUATE, Family
from vlrepro.pipeline.predicting import Row

EXAMPLES = 4


@dataclass(frozen=True)
class Exhibit:
    family: Family
    config: Mapping[str, Any]
    model: Any  # its predictor
    project: Path | None
    scratch: Path  # the only folder that the page serves
    at_checkpoint: Callable[[str], Any]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def checkpoints(self) -> list[str]:
        runs = latest_runs(self.project) if self.project else []
        return [f"{name}={step}" for name, kept in runs for step in kept if step != "last"]

    def held_out(self) -> list[Row]:
        """A few, if its project has them. A model itself never carries any data."""
        if self.project:
            with suppress(UserError, OSError, StopIteration), chdir(self.project):
                rows = next(stage for stage in self.family.stages if stage.name == EVALUATE).code[2]
                params = read_params(self.family.params_type)
                return list(islice(self.family.load(rows)(params), EXAMPLES))
        return []

    def default_params(self) -> Any:
        return read_params(self.family.params_type, self.family.presets[self.family.default_preset])

    def trained_on(self) -> str:
        """Without a folder's path, which a screenshot would give away."""
        params = self.config.get("params", {})
        with suppress(UserError, OSError):
            params = params or (read_yaml(self.project / "params.yaml") if self.project else {})
        source = Path(str(params.get("data", {}).get("source", ""))).name
        credit = self.config.get("data_credit") or params.get("data", {}).get("credit")
        said = [source and f"The source “{source}”.", credit]
        return " ".join(filter(None, said)) or "The model does not say."
