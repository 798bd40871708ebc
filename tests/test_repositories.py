"""Where a new project's first commit goes."""

import pytest

from support import append, commit, git
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.project import creation


@pytest.fixture
def outer(tmp_path, monkeypatch):
    """A repository without a commit. Its projects get a library of one file, to save time."""
    library = f"{creation.LIBRARY}/__init__.py"
    monkeypatch.setattr(creation, "copy_library", lambda project: append(project / library, ""))
    git(tmp_path, "init", "--quiet")
    return tmp_path


def create(folder):
    creation.create_project(folder, find_family("sign"), "seed: 0\n")


@pytest.mark.parametrize("has_commit", [False, True])
@pytest.mark.parametrize("prefix", ["", "runs/[my] project/"])
def test_only_the_projects_files_are_committed(outer, has_commit, prefix):
    if has_commit:
        commit(outer)
    for name in ("staged.txt", f"{prefix}README.md", f"{prefix}src/custom/mine.py"):
        append(outer / name, "mine")
    git(outer, "add", "--all")
    append(outer / f"{prefix}data/photo.jpg", "")
    before = git(outer, "diff", "--cached", "--name-only")
    create(outer / prefix)
    assert git(outer, "diff", "--cached", "--name-only") == before
    assert list(outer.rglob(".git")) == [outer / ".git"]
    committed = git(outer / prefix, "ls-tree", "-r", "--name-only", "HEAD").split()
    assert {"dvc.yaml", ".dvc/config", "src/vlrepro/__init__.py"} < {*committed}
    assert not {"README.md", "data/photo.jpg"} & {*committed}


def test_a_folder_that_the_repository_ignores_gets_its_own(outer):
    append(outer / ".gitignore", "/scratch/\n")
    create(project := outer / "scratch/mine")
    assert git(project, "log", "--format=%s") == "Start the project\n"
    assert git(outer, "status", "--porcelain") == "?? .gitignore\n"


def test_a_commit_that_fails_is_undone_with_the_files(outer):
    commit(outer)
    (merging := outer / ".git/MERGE_HEAD").write_text(git(outer, "rev-parse", "HEAD"))
    with pytest.raises(UserError, match="during a merge"):
        create(outer / "mine")
    assert (git(outer, "status", "--porcelain"), (outer / "mine").exists()) == ("", False)
    merging.unlink()
    create(outer / "mine")


def test_a_project_may_lie_in_another_but_not_where_its_stages_write(outer):
    create(outer)
    create(outer / "trials/one")
    assert git(outer, "status", "--porcelain") == ""
    with pytest.raises(UserError, match="reports belongs to the pipeline of another project"):
        create(outer / "reports/two")
