"""A project in a subfolder of a user's repository, which is a DVC project with work in progress."""

import shutil

from support import (
    ROOT,
    append,
    edit,
    git,
    metrics_of,
    run,
    stages_run,
    the_error,
    with_empty_store,
)


def test_it_runs_there_and_in_a_clone_and_leaves_the_users_work_alone(tmp_path):
    append((outer := tmp_path / "outer") / ".gitignore", "data/\n*.json\n*.lock\n")
    append(outer / ".dvc/config", "[core]\n    check_update = false\n")
    git(outer, "init", "--quiet")
    git(outer, "add", "--all")
    git(outer, "commit", "--quiet", "-m", "Mine")
    options = "--family", ROOT / "examples/spirals", "--set", "train.steps=5"
    run(outer, "vlrepro", "init", "runs/my project", *options)
    project = with_empty_store(outer / "runs/my project")
    assert "train" in stages_run(run(project, "dvc", "exp", "run", "-S", "width=8"))
    assert metrics_of(project)["data"]["split"] == "valid"
    git(project, "add", ".")
    git(project, "commit", "--quiet", "-m", "Run", ".")

    git(tmp_path, "clone", "--quiet", outer, "clone")
    theirs = with_empty_store(tmp_path / "clone/runs/my project")
    assert (theirs / ".fingerprints/train.json").is_file()
    run(theirs, "dvc", "repro")
    assert metrics_of(theirs) == metrics_of(project)
    run(theirs, "vlrepro", "verify", "--from", "evaluate")
    run(theirs, "vlrepro", "sweep", "--set", "width=8")
    run(theirs, "vlrepro", "report", "paper")
    assert (theirs / "paper/results.csv").is_file()

    append(outer / "staged.txt", "mine")
    git(outer, "add", "staged.txt")
    run(outer, "vlrepro", "init", "sibling", *options)  # whose commit is no base for the first
    newer = shutil.copytree(ROOT / "src", tmp_path / "newer")
    edit(newer / "vlrepro/errors.py", "Interrupted.", "Stopped.")
    head = git(outer, "rev-parse", "HEAD").strip()
    run(project, "vlrepro", "upgrade", PYTHONPATH=str(newer))
    changed = git(outer, "diff", "--name-only", head, "HEAD").splitlines()
    assert "runs/my project/src/vlrepro/errors.py" in changed
    assert all(name.startswith("runs/my project/src/") for name in changed)
    assert git(outer, "status", "--porcelain") == "A  staged.txt\n"

    edit(project / "src/vlrepro/errors.py", "Stopped.", "Mine.")
    git(project, "commit", "--quiet", "-m", "Edit", ".")
    assert "also take 'staged.txt'" in the_error(run(project, "vlrepro", "upgrade", check=False))
