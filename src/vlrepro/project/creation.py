"""Makes a new DVC project, in git, that carries its own copy of the source."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from vlrepro.data.sources.hub import PREFIX, HubName
from vlrepro.data.sources.recognise import local_path
from vlrepro.errors import UserError, say
from vlrepro.families.registry import family_packages, find_family
from vlrepro.io.files import write_text
from vlrepro.io.git import git
from vlrepro.io.layout import OUTPUTS, SETUPS
from vlrepro.io.provenance import PACKAGE, nearest_dvc_root
from vlrepro.io.transactions import adding_files
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.model_store import LITTER, record_unedited
from vlrepro.project.repository import commit_project, repository_for

LIBRARY, TEMPLATE = "src/vlrepro", PACKAGE / "project" / "template"
# What `dvc init` writes, which would also stage it. They are the user's from then on.
_DVC_FILES = {
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
}
_NEEDED = {
    ".gitignore": "gitignore",
    ".dvcignore": "dvcignore",
    "data/.gitignore": "data-gitignore",
}
# A folder may have these already, and then keeps its own.
_OPTIONAL = {
    **{name: name for name in ("README.md", "Makefile", "Dockerfile", "requirements.txt")},
    ".dockerignore": "dockerignore",
    "src/custom/__init__.py": "custom.py",
}


def template_files(family: str) -> dict[str, str]:
    """Return the text of each file that a project gets from `template/`, by its path there."""
    files = {
        name: (TEMPLATE / file).read_text("utf-8") for name, file in (_NEEDED | _OPTIONAL).items()
    }
    return files | {"README.md": files["README.md"].replace("$family", family)}


def kept_file_advice(name: str) -> str:
    """Tell a user whose own file was kept where vlrepro's file of that name is."""
    ours = f"{LIBRARY}/project/template/{(_NEEDED | _OPTIONAL)[name]}"
    advice = f"Add the line `-r {ours}` to it" if name == "requirements.txt" else f"See {ours}"
    return f"Kept your {name}. {advice} for vlrepro's."


def _edits_in_checkout() -> list[str]:
    """List the library's files that a user has changed in the checkout that is running, if any."""
    published = git(PACKAGE, "merge-base", "HEAD", "@{upstream}", check=False) or "HEAD"
    names = git(PACKAGE, "diff", "--name-only", "--relative", "-z", published, check=False)
    return [f"{PACKAGE.name}/{name}" for name in names.split("\0") if name]


def copy_library(project: Path) -> None:
    """Copy the running library into a project, with the record of its unedited code."""
    shutil.copytree(PACKAGE, project / LIBRARY, ignore=LITTER)
    record_unedited(project / "src", _edits_in_checkout())


@contextmanager
def named_family(name: str) -> Iterator[Family]:
    """Find a family by its name, or import a user's own from its folder as a project would."""
    folder = Path(name).expanduser()
    if name in family_packages() or not (folder / "family.py").is_file():
        yield find_family(name)
        return
    if (
        not (package := folder.resolve().name).isidentifier()
        or package.replace("_", "-") in family_packages()
    ):
        raise UserError(
            f"--family {name}: rename the folder to a new name of letters, digits and _."
        )
    with tempfile.TemporaryDirectory() as place:
        shutil.copytree(folder, Path(place, "custom", package), ignore=LITTER)
        Path(place, "custom", "__init__.py").touch()
        sys.path.insert(0, place)
        yield find_family(package.replace("_", "-"))


def source_for_params(source: str, project: Path) -> str:
    """Restate `--data` for params.yaml, since stages run in the project's folder."""
    path, project = local_path(source, "--data"), project.resolve()
    if source.startswith(PREFIX):
        name = HubName.parse(source)
        return str(replace(name, name=str(path)) if path else name.pinned())
    if path is None:
        return source
    if project.is_relative_to(path):
        raise UserError(f"{project} would lie among its own data. Put it outside {source}.")
    return (path.relative_to(project) if path.is_relative_to(project) else path).as_posix()


def _require_room(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise UserError(
                f"{folder / name} exists, and init never overwrites. Name a new folder."
            )
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder.")
    place = folder.resolve()
    outer = nearest_dvc_root(place.parent)
    for part in (outer / name for name in (*OUTPUTS, "src") if (outer / LIBRARY).is_dir()):
        if place.is_relative_to(part):
            raise UserError(
                f"{part} belongs to the pipeline of another project. Name a folder outside it."
            )


def create_project(folder: Path, family: Family, params: str) -> None:
    """Write and commit the project, or else leave `folder` as it was."""
    if shutil.which("git") is None:
        raise UserError("git is not on the PATH. Install it, then run this again.")
    files = {"dvc.yaml": render_pipeline(family), "params.yaml": params, **_DVC_FILES}
    files |= template_files(family.name)
    files[str(SETUPS)] = ""  # tracked from the start, so that commits and experiments take it along
    is_built_in = family.package.startswith("vlrepro")
    copied = [] if is_built_in else [f"src/{family.package.replace('.', '/')}"]
    # DVC deletes whatever it finds where a stage's outputs go.
    outputs = [*OUTPUTS, *(path for stage in family.stages for path in stage.outs)]
    needed = [*(name for name in files if name not in _OPTIONAL), LIBRARY, *copied, ".dvc"]

    with adding_files(folder, partial(_require_room, names=[*needed, *outputs])) as addition:
        kept = [name for name in _OPTIONAL if os.path.lexists(folder / name)]
        files = {name: text for name, text in files.items() if name not in kept}
        for name, text in files.items():
            write_text(addition.path / name, text)
        copy_library(addition.path)
        for name in copied:
            shutil.copytree(family.folder, addition.path / name, ignore=LITTER)
        if repository := repository_for(folder):
            addition.move_in()
            commit_project(folder, [*files, LIBRARY, *copied])
        else:
            _require_room(folder, [".git"])
            git(addition.path, "init", "--quiet")
            commit_project(addition.path, [*files, LIBRARY, *copied])
    for name in kept:
        say(kept_file_advice(name))
    if repository:
        say(f"The project's files are committed to the repository in {repository}.")
