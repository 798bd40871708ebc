"""A likeness of a repository, in which stages can write without touching the real one."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vlrepro.config.params import read_yaml
from vlrepro.errors import UserError, say
from vlrepro.io.files import share_file
from vlrepro.io.git import git
from vlrepro.io.layout import LINKS, OUTPUTS, SETUPS, WATCHED
from vlrepro.io.provenance import nearest_dvc_root, repository_root
from vlrepro.pipeline.record import declared_stages

_COPIED: tuple[str, ...] = (
    "dvc.yaml",
    "params.yaml",
    ".dvcignore",
    ".gitignore",
    "src",
    "requirements.txt",
)
_COPIED += (str(LINKS), str(SETUPS), str(WATCHED))
_WRITTEN = (*OUTPUTS, "work", "dvc.lock", ".git", ".dvc", "mlflow.db", "mlruns")


def _declared_outputs(home: Path) -> Iterator[Path]:
    """Also those of a user's own stages."""
    for stage in declared_stages(home).values():
        for entry in (each for key in ("outs", "metrics", "plots") for each in stage.get(key, [])):
            name = entry if isinstance(entry, str) else next(iter(entry))
            if not Path(name).is_relative_to(WATCHED):  # other outputs again, through links
                yield Path(os.path.normpath(home / stage.get("wdir", "") / name))


def _fill(project: Path, root: Path, tracked: set[Path], target: Path) -> None:
    """Copies the source and what git tracks, and links the rest, such as a user's data.

    Nothing that a stage writes is a link, or lies behind one.
    """
    outputs = list(_declared_outputs(project))
    if odd := [path for path in outputs if not path.is_relative_to(root)]:
        raise UserError(f"dvc.yaml: a stage would overwrite {odd[0]}. Keep outputs under {root}.")
    homes = {project, nearest_dvc_root(), *(p.parent for p in tracked if p.name == "dvc.yaml")}
    copied = tracked | {home / name for home in homes for name in _COPIED}
    written = {home / name for home in {*homes, root} for name in _WRITTEN}
    written |= set(outputs)
    written -= {home / LINKS for home in homes}
    opened = {folder for path in copied | written for folder in path.parents}

    def fill(folder: Path, is_copied: bool) -> None:
        (target / folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
        for path in (path for path in folder.iterdir() if path.name != "__pycache__"):
            twin, wanted = target / path.relative_to(root), is_copied or path in copied
            if path in written:
                if path in tracked and path.is_file():  # or an experiment would delete it
                    shutil.copyfile(path, twin)
            elif path.is_dir() and (path in opened or (wanted and not path.is_symlink())):
                fill(path, wanted)
            elif wanted:
                shutil.copy2(path, twin, follow_symlinks=folder == project and path.name in _COPIED)
            else:
                twin.symlink_to(path)

    fill(root, False)


def _named_paths(values: object) -> list[str]:
    """The texts among params, which may be paths."""
    if isinstance(values, Mapping | list | tuple):
        each = values.values() if isinstance(values, Mapping) else values
        return [path for value in each for path in _named_paths(value)]
    return [values] if isinstance(values, str) else []


def _levels_above(project: Path, root: Path, tracked: set[Path], params: object) -> int:
    """How far above the repository relative paths and links lead."""
    links = (path for path in [*tracked, *(project / LINKS).glob("*")] if path.is_symlink())
    paths = [link.parent / link.readlink() for link in links if not link.readlink().is_absolute()]
    paths += [project / name for name in _named_paths(params) if name.startswith("..")]
    return max((Path(os.path.relpath(path, root)).parts.count("..") for path in paths), default=0)


def mirror(project: Path, root: Path, folder: Path, more_params: object) -> Path:
    """The likeness of `root`, deep enough in `folder` for paths that lead above it."""
    tracked = {root / n for n in git(root, "ls-files", "-z", check=False).split("\0") if n}
    params = [read_yaml(Path("params.yaml")), more_params]
    depth = _levels_above(project, root, tracked, params)
    target = folder.joinpath(*root.parts[len(root.parts) - depth : -1], root.name or "root")
    _fill(project, root, tracked, target)
    named = (Path(name) for name in _named_paths(params) if name.endswith(".pt"))
    for checkpoint in {path for path in named if path.parts[0] == "work" and path.is_file()}:
        share_file(checkpoint, target / project.relative_to(root) / checkpoint)
    for real, twin in list(zip(root.parents, target.parents, strict=False))[:depth]:
        for neighbour in real.iterdir():
            if not os.path.lexists(twin / neighbour.name):
                (twin / neighbour.name).symlink_to(neighbour)
    return target


_ABOUT_THE_STAND_IN = re.compile(
    r"To (track|enable)|\t(git add|dvc config)|Use `dvc push|WARNING: No file hash|> exec env"
    r"|(Generating|Updating) lock file|Experiment results have been applied|Ran experiment"
)


@dataclass(frozen=True)
class Scratch:
    root: Path
    project: Path
    dvc_root: Path
    variables: Mapping[str, str | None]  # None unsets one

    @classmethod
    def make(
        cls, folder: Path, variables: Mapping[str, str | None], more_params: object = None
    ) -> Self:
        """Of the project in the working folder. It has no outputs and no DVC settings."""
        project = Path.cwd()
        root = repository_root(project)
        target = mirror(project, root, folder, more_params)
        dvc_root = target / nearest_dvc_root().relative_to(root)
        (dvc_root / ".dvc").mkdir()
        environment = {"DVC_SITE_CACHE_DIR": str(folder / ".dvc-site"), **variables}
        return cls(target, target / project.relative_to(root), dvc_root, environment)

    def dvc(self, *arguments: str) -> str | None:
        """Shows its output as messages. Returns None, or why it failed."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        variables = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1", **self.variables}
        errors = []
        with subprocess.Popen(
            [sys.executable, "-m", "dvc", *arguments],
            cwd=self.project,
            env={name: value for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in map(str.rstrip, process.stdout or []):
                    errors += [line.partition(": ")[2]] * line.lower().startswith("error: ")
                    if line and not _ABOUT_THE_STAND_IN.match(line):
                        say(line)
            except BaseException:
                process.terminate()
                process.communicate()  # until its stage has saved a checkpoint and ended
                raise
        if not process.returncode:
            return None
        return errors[0] if errors else f"DVC ended with the code {process.returncode}."
