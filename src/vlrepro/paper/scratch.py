"""A stand-in for a project, in which DVC can run without touching the real one."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vlrepro.errors import UserError, say
from vlrepro.paper.record import read_yaml
from vlrepro.provenance import nearest_dvc_root
from vlrepro.schema import flatten
from vlrepro.stages import LINKS, OUTPUTS

_COPIED = ("dvc.yaml", "params.yaml", ".dvcignore", ".gitignore", "src", LINKS)
_ABOUT_THE_STAND_IN = re.compile(
    r"To (track|enable)|\t(git add|dvc config)|Use `dvc push|WARNING: No file hash|> PYTHONPATH"
    r"|(Generating|Updating) lock file|Experiment results have been applied|Ran experiment"
)
_LEFT_OUT = (*OUTPUTS, "work", "dvc.lock", ".git", ".dvc", "mlflow.db", "mlruns")


def git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    """Without `check`, a failure gives ""."""
    if shutil.which("git") is None and not check:
        return ""
    command = ["git", "--no-optional-locks", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True)
    if result.returncode and check:
        raise UserError(f"`git {arguments[0]}` failed in {folder}: {os.fsdecode(result.stderr)}")
    return "" if result.returncode else os.fsdecode(result.stdout).rstrip("\n")


def repository_root(project: Path) -> Path:
    """Git's, or DVC's for a project without git."""
    return Path(git(project, "rev-parse", "--show-toplevel", check=False) or nearest_dvc_root())


def _mirror(project: Path, root: Path, target: Path) -> None:
    """Copies the source and what git tracks, and links the rest, such as a user's data."""
    names = git(root, "ls-files", "-z", check=False).split("\0")
    copied = {root / name for name in names if name}
    homes = {project, nearest_dvc_root(), *(p.parent for p in copied if p.name == "dvc.yaml")}
    copied |= {home / name for home in homes for name in _COPIED}
    left_out = {home / name for home in {*homes, root} for name in _LEFT_OUT} - copied
    opened = {folder for path in copied | left_out for folder in path.parents}

    def mirror(folder: Path, is_copied: bool) -> None:
        (target / folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            own, wanted = target / path.relative_to(root), is_copied or path in copied
            if path in left_out or path.name == "__pycache__":
                continue
            # Never a link to a folder that stages write in, even if the user's is one.
            if path.is_dir() and (path in opened or (wanted and not path.is_symlink())):
                mirror(path, wanted)
            elif wanted and (folder.name == LINKS.name or not path.is_symlink()):
                shutil.copy2(path, own, follow_symlinks=False)
            else:
                own.symlink_to(path)

    mirror(root, False)


def _outside(project: Path, root: Path, values: object) -> list[Path]:
    """What params name by a relative path that leaves the repository, as seen from its root."""
    if isinstance(values, Mapping | list | tuple):
        each = values.values() if isinstance(values, Mapping) else values
        return [path for value in each for path in _outside(project, root, value)]
    if not (isinstance(values, str) and values.startswith("..")):
        return []
    path = Path(os.path.relpath(project / values, root))
    return [path] if path.parts[0] == ".." else []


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
        """Of the project in the working folder. It has no outputs, no lock and no DVC settings."""
        project = Path.cwd()
        root = repository_root(project)
        outside = _outside(project, root, [flatten(read_yaml(Path("params.yaml"))), more_params])
        depth = min(max((path.parts.count("..") for path in outside), default=0), len(root.parents))
        target = folder.joinpath(*root.parts[len(root.parts) - depth : -1], root.name or "root")
        _mirror(project, root, target)
        for real, own in list(zip(root.parents, target.parents, strict=False))[:depth]:
            for neighbour in real.iterdir():
                if not os.path.lexists(own / neighbour.name):
                    (own / neighbour.name).symlink_to(neighbour)
        dvc_root = target / nearest_dvc_root().relative_to(root)
        (dvc_root / ".dvc").mkdir()
        own_variables = {"DVC_SITE_CACHE_DIR": str(folder / ".dvc-site"), **variables}
        return cls(target, target / project.relative_to(root), dvc_root, own_variables)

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
