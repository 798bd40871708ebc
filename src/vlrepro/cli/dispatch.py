"""One version of the code: a command runs the source of its project, or that of a trusted model."""

import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Option

from vlrepro.errors import UserError
from vlrepro.io.layout import MODEL_CODE
from vlrepro.io.provenance import PACKAGE, SOURCE, nearest_dvc_root

_OF_THE_INSTALLED = ("init", "upgrade")
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the edited code that the model carries.")
]


def enclosing_project() -> Path | None:
    root = nearest_dvc_root()
    return root if (root / "src" / "vlrepro" / "__init__.py").is_file() else None


def rerun_in(source: Path, **variables: str) -> NoReturn:
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", "vlrepro", *sys.argv[1:]]
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": path, **variables})


def hand_to_project(known: list[str]) -> None:
    command, project = next(iter(sys.argv[1:]), "-"), enclosing_project()
    is_a_models = SOURCE.name == MODEL_CODE.name and SOURCE.with_name("config.json").is_file()
    if project is None or is_a_models or command.startswith("-") or command in _OF_THE_INSTALLED:
        return
    library = project / "src" / "vlrepro"
    if library.resolve() == PACKAGE:
        return
    file = library / "cli" / f"{command}.py"
    if command in known and not file.is_file():
        raise UserError(f"This project's vlrepro has no `{command}`. Run `vlrepro upgrade` first.")
    rerun_in(project / "src")
