"""Makes commits beside a project's working files, and merges them into its branch."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.io.files import write_text
from vlrepro.io.git import author_options, git


def quiet_git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    """Without hooks: DVC's would check out data at each step."""
    options = ["-c", f"core.hooksPath={os.devnull}", *author_options(folder)]
    return git(folder, *options, *arguments, check=check)


def commit_changed(
    project: Path, start: str, parent: str, change: Callable[[Path], object], message: str
) -> str:
    """The files of `start` after `change`, as a child of `parent`, unless that has the same."""
    with tempfile.TemporaryDirectory() as place:
        quiet_git(project, "worktree", "add", "--detach", folder := Path(place, "tree"), start)
        try:
            change(folder)
            quiet_git(folder, "add", "--all", "--force")
            tree = quiet_git(folder, "write-tree")
        finally:
            quiet_git(project, "worktree", "remove", "--force", folder)
    is_same = tree == git(project, "rev-parse", f"{parent}^{{tree}}")
    return (
        parent if is_same else quiet_git(project, "commit-tree", tree, "-p", parent, "-m", message)
    )


def begin_merge(project: Path, ours: str, theirs: str, subject: str) -> None:
    """Leaves the branch in mid-merge with `theirs`. `ours` stands in for the branch's files."""
    branch = git(project, "symbolic-ref", "--quiet", "HEAD", check=False)
    head = git(project, "rev-parse", "HEAD")
    quiet_git(project, "checkout", "--quiet", "--detach", ours)
    try:
        quiet_git(
            project, "merge", "--no-ff", "--no-commit", "-X", "no-renames", theirs, check=False
        )
        has_begun = git(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False)
    finally:
        back = (
            ["symbolic-ref", "HEAD", branch]
            if branch
            else ["update-ref", "--no-deref", "HEAD", head]
        )
        quiet_git(project, *back)
        quiet_git(
            project, "update-ref", "ORIG_HEAD", head
        )  # which the usual way to undo a merge uses
    if not has_begun:
        quiet_git(project, "reset", "--merge")
        raise UserError(f"git refused to merge. `git merge --no-commit {theirs[:12]}` says why.")
    write_text(project / git(project, "rev-parse", "--git-path", "MERGE_MSG"), subject + "\n")
