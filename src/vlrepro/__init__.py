"""Reproducible vision-language training. `load` and `open_project` are the Python interface."""

from os import PathLike
from typing import Any

from vlrepro.errors import UserError

__all__ = ["UserError", "load", "open_project"]


def load(folder: str | PathLike[str], *, trust_code: bool = False) -> Any:
    """Open a trained model: a project's `models/` folder, a copy of it anywhere, or a checkpoint.

    The result has `predict(rows)` and `networks`. A text-to-image model also has
    `generate(prompts)`. If the working folder is in a project, that project's source is used.
    A model that was made with other code carries it, and runs it only with `trust_code`.
    """
    from vlrepro.io.importing import switch_library

    if switch_library("."):
        return load(folder, trust_code=trust_code)  # the name is now the project's function
    from vlrepro.families.loading import load_model

    return load_model(folder, trust_code)


def open_project(folder: str | PathLike[str] | None = None) -> Any:
    """Open the project in `folder`, or else the one that the working folder is in.

    The result has `params` and `dataset(split)`. This runs the project's source, as a command in
    its folder does.
    """
    from vlrepro.io.importing import switch_library

    if switch_library(folder or "."):
        return open_project(folder)  # the name is now the project's function
    from vlrepro.families.opening import Project

    return Project.open(folder)
