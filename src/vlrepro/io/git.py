"""Runs git."""

import os
import shutil
import subprocess
from pathlib import Path

from vlrepro.errors import UserError

AFFECTS_RESULTS = False


def git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    """Run git in `folder` and return its output. Without `check`, a failure gives no text."""
    if shutil.which("git") is None and not check:
        return ""
    command = ["git", "--no-optional-locks", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, capture_output=True)
    if result.returncode and check:
        reason = os.fsdecode(result.stderr).strip()
        raise UserError(f"`git {' '.join(command[2:])}` failed in {folder}: {reason}")
    return "" if result.returncode else os.fsdecode(result.stdout).rstrip("\n")


def author_options(folder: Path) -> list[str]:
    """Return git options that name a placeholder author, or none if git knows the user."""
    has_author = git(folder, "var", "GIT_AUTHOR_IDENT", check=False)
    return [] if has_author else ["-c", "user.name=vlrepro", "-c", "user.email=vlrepro@localhost"]
