"""Restarts a command in the right copy of vlrepro: its project's, or a trusted model's."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from vlrepro.errors import UserError
from vlrepro.io.importing import enclosing_project, is_model_code
from vlrepro.io.provenance import PACKAGE

_ALWAYS_INSTALLED = ("init", "upgrade")  # they put the installed version into a project


def rerun_in(source: Path, **variables: str) -> NoReturn:
    """Replace this process by the same command, with `source` first on Python's path."""
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", "vlrepro", *sys.argv[1:]]
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": path, **variables})


def hand_to_project(known: list[str]) -> None:
    """Restart the command in the project's `src/`, unless the running code is the one to use."""
    project = enclosing_project()
    if project is None or len(sys.argv) < 2:
        return
    command = sys.argv[1]
    if command.startswith("-") or command in _ALWAYS_INSTALLED:
        return
    library = project / "src" / "vlrepro"
    if is_model_code() or library.resolve() == PACKAGE:
        return
    if command in known and not (library / "cli" / f"{command}.py").is_file():
        raise UserError(f"This project's vlrepro has no `{command}`. Run `vlrepro upgrade` first.")
    rerun_in(project / "src")
