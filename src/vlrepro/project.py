"""Makes a new git and DVC project that carries its own copy of the source."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from vlrepro.data.sources.hub import PREFIX, HubName
from vlrepro.data.sources.recognise import local_path
from vlrepro.errors import UserError, say
from vlrepro.families import package_folder
from vlrepro.files import write_text
from vlrepro.git import git
from vlrepro.provenance import PACKAGE
from vlrepro.stages import OUTPUTS

_SOURCE = "src/vlrepro"
_FIXED_FILES = {
    ".gitignore": "__pycache__/\n/.venv/\n/models/\n/reports/\n/work/\n/dvc_plots/\n"
    "/mlflow.db*\n/mlruns/\n",
    ".dvcignore": "# Bytecode, or a look in Finder, would make an unchanged folder look changed.\n"
    "__pycache__\n.DS_Store\n",
    "data/.gitignore": "/*\n!/.gitignore\n!/links\n"
    "# Or `dvc exp run` would follow the links, and commit your data.\n/links/*/**\n",
}


def source_for_params(source: str, project: Path) -> str:
    """Stages run in the project, so a path given elsewhere must be restated."""
    path, project = local_path(source, "--data"), project.resolve()
    if source.startswith(PREFIX):
        name = HubName.parse(source)
        return str(replace(name, name=str(path)) if path else name.pinned())
    if path is None:
        return source
    if project.is_relative_to(path):
        raise UserError(f"{project} would lie among its own data. Put it outside {source}.")
    return (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()


def create_project(folder: Path, family: str, params: str) -> None:
    pipeline = (package_folder(family) / "pipeline.yaml").read_text(encoding="utf-8")
    files = {"dvc.yaml": pipeline, "params.yaml": params, **_FIXED_FILES}
    # DVC deletes whatever it finds where a stage's outputs go.
    for name in [*files, _SOURCE, ".dvc", ".git", *OUTPUTS]:
        if os.path.lexists(folder / name):
            raise UserError(
                f"{folder / name} exists, and init never overwrites. Name a new folder."
            )
    if shutil.which("git") is None:
        raise UserError("git is not on the PATH. Install it, then run this again.")
    for name, text in files.items():
        write_text(folder / name, text)
    shutil.copytree(PACKAGE, folder / _SOURCE, ignore=shutil.ignore_patterns("__pycache__"))
    git(folder, "init", "--quiet")
    _start_dvc(folder)
    git(folder, "add", "--force", *files, _SOURCE, ".dvc/config")
    _commit(folder)


def _start_dvc(folder: Path) -> None:
    command = [sys.executable, "-m", "dvc", "init", "--quiet"]
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"`dvc init` failed in {folder}: {result.stderr.strip()}")
    settings = "[core]\n    analytics = false\n    check_update = false\n"
    write_text(folder / ".dvc" / "config", settings)


def _commit(folder: Path) -> None:
    """`dvc exp run` needs a commit to start from, also where git knows no author yet."""
    has_author = git(folder, "var", "GIT_AUTHOR_IDENT", check=False)
    stand_in = ["-c", "user.name=vlrepro", "-c", "user.email=vlrepro@localhost"]
    try:
        git(folder, *([] if has_author else stand_in), "commit", "-m", "Start the project")
    except UserError as error:
        say(f"Warning: {error}\nCommit the files yourself before using `dvc exp run`.")
