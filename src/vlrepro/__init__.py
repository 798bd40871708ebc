"""Reproducible vision-language training. `load` is the whole public Python interface."""

from os import PathLike
from typing import Any

from vlrepro.errors import UserError

__all__ = ["UserError", "load"]


def load(folder: str | PathLike[str]) -> Any:
    """Open a trained model: a project's `models/` folder, or a copy of it anywhere.

    The result has `predict(rows)`. A text-to-image model also has `generate(prompts)`.
    """
    # Imported here so that adding a family does not change what the other families' stages import.
    from vlrepro.families import load_predictor

    return load_predictor(folder)
