"""A new project's first commit: in the git repository around it, or else in one of its own."""

from collections.abc import Sequence
from pathlib import Path

from vlrepro.errors import say
from vlrepro.io.git import git
from vlrepro.project.merging import quiet_git
from vlrepro.project.version import VERSION

FIRST_SUBJECT, TRAILER = "Start the project", "Unedited-vlrepro: "  # how `upgrade` finds its base


def repository_for(folder: Path) -> Path | None:
    """Finds the root of the repository that a project in `folder` would belong to."""
    if not (root := git(folder, "rev-parse", "--show-toplevel", check=False)):
        return None
    if git(folder, "check-ignore", "--no-index", "dvc.yaml", check=False):
        say(f"The repository in {root} ignores {folder}, so the project gets one of its own.")
        return None
    return Path(root)


def commit_project(folder: Path, names: Sequence[str]) -> None:
    """Commits only these files, whatever else is staged.

    `dvc exp run` needs a commit to start from, and `upgrade` a base that no hook has reformatted.
    """
    message = f"{FIRST_SUBJECT}\n\n{TRAILER}{VERSION}"
    try:
        git(folder, "add", "--force", "--", *names)
        # It is empty where a run was killed just after its commit.
        quiet_git(folder, "commit", "--quiet", "--allow-empty", "-m", message, "--only", *names)
    except BaseException:
        git(folder, "reset", "--quiet", "--", *names, check=False)
        raise
