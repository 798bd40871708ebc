"""Makes a new git and DVC project that carries its own copy of the source."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vlrepro.data.sources.hub import PREFIX, HubName
from vlrepro.data.sources.recognise import local_path
from vlrepro.errors import UserError, say
from vlrepro.families.registry import family_packages, find_family
from vlrepro.io.files import write_text
from vlrepro.io.git import author_options, git
from vlrepro.io.layout import OUTPUTS
from vlrepro.io.provenance import PACKAGE
from vlrepro.pipeline.definition import render_pipeline
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.stock import LITTER, record_stock
from vlrepro.project.version import VERSION

LIBRARY, TEMPLATE = "src/vlrepro", PACKAGE / "project" / "template"
FIRST_SUBJECT, TRAILER = "Start the project", "Unedited-vlrepro: "  # how `upgrade` finds its base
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
    files = {
        name: (TEMPLATE / file).read_text("utf-8") for name, file in (_NEEDED | _OPTIONAL).items()
    }
    return files | {"README.md": files["README.md"].replace("$family", family)}


def say_kept(names: Iterable[str]) -> None:
    for name in names:
        ours = f"{LIBRARY}/project/template/{_OPTIONAL.get(name, name)}"
        advice = f"Add the line `-r {ours}` to it" if name == "requirements.txt" else f"See {ours}"
        say(f"Kept your {name}. {advice} for vlrepro's.")


def copy_library(project: Path) -> None:
    shutil.copytree(PACKAGE, project / LIBRARY, ignore=LITTER)
    record_stock(project / "src")


@contextmanager
def named_family(name: str) -> Iterator[Family]:
    """A family's name, or the folder of a user's own, which is imported as a project would."""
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


def create_project(folder: Path, family: Family, params: str) -> None:
    files = {
        "dvc.yaml": render_pipeline(family),
        "params.yaml": params,
        **template_files(family.name),
    }
    kept = [name for name in _OPTIONAL if os.path.lexists(folder / name)]
    files = {name: text for name, text in files.items() if name not in kept}
    copied = (
        [] if family.package.startswith("vlrepro") else [f"src/{family.package.replace('.', '/')}"]
    )
    # DVC deletes whatever it finds where a stage's outputs go.
    outputs = [*OUTPUTS, *(path for stage in family.stages for path in stage.outs)]
    for name in [*files, LIBRARY, *copied, ".dvc", ".git", *outputs]:
        if os.path.lexists(folder / name):
            raise UserError(
                f"{folder / name} exists, and init never overwrites. Name a new folder."
            )
    if shutil.which("git") is None:
        raise UserError("git is not on the PATH. Install it, then run this again.")
    for name, text in files.items():
        write_text(folder / name, text)
    copy_library(folder)
    for name in copied:
        shutil.copytree(family.folder, folder / name, ignore=LITTER)
    say_kept(kept)
    git(folder, "init", "--quiet")
    _start_dvc(folder)
    git(folder, "add", "--force", *files, LIBRARY, *copied, ".dvc/config")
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
    """`dvc exp run` needs a commit to start from, and `upgrade` a base."""
    try:
        git(
            folder,
            *author_options(folder),
            "commit",
            "-m",
            f"{FIRST_SUBJECT}\n\n{TRAILER}{VERSION}",
        )
    except UserError as error:
        say(f"Warning: {error}\nCommit the files yourself with `git commit -m '{FIRST_SUBJECT}'`.")
