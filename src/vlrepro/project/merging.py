"""Makes commits beside a project's working files, and merges them into its branch."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from vlrepro.errors import UserError, some_of
from vlrepro.io.files import atomic_write, write_text
from vlrepro.io.git import author_options, git


def quiet_git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    """Without hooks: DVC's would check out data at each step."""
    options = ["-c", f"core.hooksPath={os.devnull}", *author_options(folder)]
    return git(folder, *options, *arguments, check=check)


@contextmanager
def _checked_out(project: Path, commit: str) -> Iterator[Path]:
    """Yields the project's folder in a temporary worktree, without the rest of the repository."""
    with tempfile.TemporaryDirectory() as place:
        root = Path(place, "tree")
        quiet_git(project, "worktree", "add", "--detach", "--no-checkout", root, commit)
        try:
            folder = root / git(project, "rev-parse", "--show-prefix")
            folder.mkdir(parents=True, exist_ok=True)
            quiet_git(folder, "reset", "--quiet")
            quiet_git(folder, "checkout", "--", ".")
            yield folder
        finally:
            quiet_git(project, "worktree", "remove", "--force", root)


def commit_changed(
    project: Path, start: str, parent: str, change: Callable[[Path], object], message: str
) -> str:
    """Commits the files of `start` after `change` onto `parent`, unless that has the same."""
    with _checked_out(project, start) as folder:
        change(folder)
        quiet_git(folder, "add", "--all", "--force", "--", ".")
        tree = quiet_git(folder, "write-tree")
    if tree == git(project, "rev-parse", f"{parent}^{{tree}}"):
        return parent
    return quiet_git(project, "commit-tree", tree, "-p", parent, "-m", message)


def merge(
    project: Path, ours: str, theirs: str, subject: str, settled: Mapping[str, str]
) -> list[str]:
    """Merges `theirs` into the branch, and returns the files that conflict.

    `ours` stands in for the branch's files, and `settled` holds some files' final text. Without
    a conflict, the commit is made aside, and the project is touched only to move on to it.
    """
    head = git(project, "rev-parse", "HEAD")
    with _checked_out(project, ours) as folder:
        _merge_files(folder, theirs)
        _settle(folder, settled)
        conflicts = git(folder, "diff", "--name-only", "--relative", "--diff-filter=U").splitlines()
        tree = None if conflicts else quiet_git(folder, "write-tree")
    if tree:
        commit = quiet_git(project, "commit-tree", tree, "-p", head, "-p", theirs, "-m", subject)
        quiet_git(project, "merge", "--quiet", "--ff-only", commit)
    else:
        _leave_in_mid_merge(project, ours, theirs, subject)
        _settle(project, settled)
    return conflicts


def _merge_files(folder: Path, theirs: str) -> None:
    quiet_git(folder, "merge", "--no-ff", "--no-commit", "-X", "no-renames", theirs, check=False)
    if not git(folder, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False):
        raise UserError(f"git refused to merge. `git merge --no-commit {theirs[:12]}` says why.")


def _settle(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        with atomic_write(folder / name) as file:
            file.write(text.encode(errors="surrogateescape"))
        quiet_git(folder, "add", "--force", name)


def _leave_in_mid_merge(project: Path, ours: str, theirs: str, subject: str) -> None:
    if staged := git(project, "diff", "--cached", "--name-only").splitlines():
        raise UserError(
            "The upgrade has conflicts, and the commit that settles them would also take "
            f"{some_of(staged)}. Commit or stash what is staged first."
        )
    branch = git(project, "symbolic-ref", "--quiet", "HEAD", check=False)
    head = git(project, "rev-parse", "HEAD")
    back = (
        ["symbolic-ref", "HEAD", branch] if branch else ["update-ref", "--no-deref", "HEAD", head]
    )
    quiet_git(project, "checkout", "--quiet", "--detach", ours)
    try:
        try:
            _merge_files(project, theirs)
        finally:
            quiet_git(project, *back)
    except UserError:
        quiet_git(project, "reset", "--merge")
        raise
    quiet_git(project, "update-ref", "ORIG_HEAD", head)  # which the usual way to undo a merge uses
    write_text(project / git(project, "rev-parse", "--git-path", "MERGE_MSG"), subject + "\n")
