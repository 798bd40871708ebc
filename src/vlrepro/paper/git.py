"""Runs git."""

import os
import shutil
import subprocess
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.provenance import nearest_dvc_root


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
