"""Reproducible vision-language training. `load` is the whole public Python interface."""

from os import PathLike
from typing import Any

from vlrepro.errors import UserError

__all__ = ["UserError", "load"]


def load(folder: str | PathLike[str], *, trust_code: bool = False) -> Any:
    """Open a trained model: a project's `models/` folder, a copy of it anywhere, or a checkpoint.

    The result has `predict(rows)`. A text-to-image model also has `generate(prompts)`.
    A model that was made with edited code carries it, and runs it only with `trust_code`.
    """
    from vlrepro.families.loading import load_model

    return load_model(folder, trust_code)
