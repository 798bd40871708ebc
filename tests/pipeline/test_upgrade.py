"""Projects that the releases made, with the code of their commits."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from ruamel.yaml import YAML

import vlrepro
from releases import FIRST_RELEASE, SECOND_RELEASE, check_out
from sign_files import SENTENCES, clip_of, write_split
from support import (
    ROOT,
    append,
    commit,
    edit,
    environment,
    git,
    metrics_of,
    run,
    the_error,
    tracked_runs,
    with_empty_store,
)
from vlrepro.config.schema import flatten
from vlrepro.families.registry import find_family
from vlrepro.project.init_params import first_params
from vlrepro.project.version import VERSION

SIGN = "--family", "sign", "--preset", "smoke", "--set", "translation.enabled=false"
SIGN += "--set", "train.steps=20", "--set", "generate.count=1"
RECOGNISER = "models/recogniser/model.safetensors"
ROWS = [{"keypoints": clip_of("A B", 133).tolist()}]
POINTS = [{"x": x, "y": y} for x in (-3, 1, 4) for y in (-2, 0, 5)]
# Both releases have this file, which has since been merged into the other.
STOPWATCH, HISTORY = "src/vlrepro/engine/stopwatch.py", "src/vlrepro/engine/history.py"
read = YAML(typ="safe").load


def released_project(release, folder, *options):
    run(release, "vlrepro", "init", folder, *options, PYTHONPATH=str(release / "src"))
    return with_empty_store(folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A trained project of the first release."""
    release = check_out(FIRST_RELEASE, tmp_path_factory.mktemp("first"))
    run(folder := released_project(release, release / "old", *SIGN), "dvc", "repro")
    commit(folder)
    return folder


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return check_out(SECOND_RELEASE, tmp_path_factory.mktemp("second"))


def state(project):
    return git(project, "rev-parse", "HEAD"), git(project, "status", "--porcelain", "--branch")


def refusal(project):
    before = state(project)
    message = the_error(run(project, "vlrepro", "upgrade", check=False))
    assert state(project) == before
    return message


def predicted(project, rows):
    """By the project's own source."""
    (file := project.parent / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [
        json.loads(line) for line in run(project, "vlrepro", "predict", file).stdout.splitlines()
    ]


def test_its_commands_run_its_own_source_and_its_models_open(project, monkeypatch):
    import mlflow

    assert run(project, "vlrepro", "--version").stdout == f"vlrepro {VERSION}\nproject 0.1.0\n"
    assert "--trust-code" not in run(project, "vlrepro", "predict", "--help").stdout
    then = predicted(project, ROWS)
    assert vlrepro.load(project).predict(ROWS) == then
    client, [(parent, _)] = tracked_runs(project, "sign")
    (logged,) = client.search_logged_models([parent.info.experiment_id])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    # MLflow puts the release's code first on the path, which later tests' processes would inherit.
    monkeypatch.setattr(sys, "path", [*sys.path])
    model = mlflow.pyfunc.load_model(logged.model_uri)
    assert model.predict(pd.DataFrame(ROWS)).to_dict("records") == then


def test_a_command_that_a_project_lacks_advises_upgrade(copy):
    (copy / "src/vlrepro/cli/score.py").unlink()
    assert "Run `vlrepro upgrade`" in the_error(run(copy, "vlrepro", "score", check=False))


def test_edits_to_source_params_and_pipeline_are_kept_through_two_upgrades(project, copy, tmp_path):
    edit(copy / STOPWATCH, "import time\n", "import time\nfrom vlrepro.sign.mine import greet\n")
    edit(copy / STOPWATCH, "        self._since = 0.0\n", "        self._since = greet()\n")
    mine = "from vlrepro.files import write_text\nfrom vlrepro.stages import REPORTS\n\n\n"
    mine += "def greet():\n    write_text(REPORTS / 'hello', '')\n    return 0.0\n"
    append(copy / "src/vlrepro/sign/mine.py", mine)
    edit(copy / "params.yaml", "seed: 0", "seed:   0  # mine\n# and")
    own_stage = "  mine: {cmd: 'true', deps: [src/vlrepro/sign/mine.py]}\n"
    edit(copy / "dvc.yaml", "stages:\n", f"stages:\n{own_stage}")
    edit(copy / "dvc.yaml", "      - data/raw\n", "      - data/raw\n      - README.md\n")
    append(copy / "README.md", "Mine\n")
    append(copy / "plot.py", "from vlrepro.stages import begin_stage\n")
    assert "uncommitted changes: 'dvc.yaml', 'params.yaml', " in refusal(copy)
    commit(copy)
    head, before = git(copy, "rev-parse", "HEAD"), (copy / "params.yaml").read_text().splitlines()

    messages = run(copy, "vlrepro", "upgrade").stderr
    assert "Kept your README.md" in messages
    assert "plot.py uses vlrepro.stages.begin_stage, which is gone" in messages
    assert messages.count("Warning") == 1
    assert "will rerun: link, download, preprocess, train" in messages
    assert git(copy, "rev-parse", "ORIG_HEAD") == head
    assert not (copy / STOPWATCH).exists()
    assert not (copy / "src/vlrepro/sign").exists()
    assert {"Makefile", "requirements.txt"} < {path.name for path in copy.iterdir()}
    assert (copy / "README.md").read_text() == "Mine\n"
    after = (copy / "params.yaml").read_text().splitlines()
    remaining = iter(after)
    assert all(line.replace("split: test", "split: valid") in remaining for line in before)
    stages = read(copy / "dvc.yaml")["stages"]
    assert stages["mine"]["deps"] == ["src/vlrepro/families/sign/mine.py"]
    assert stages["preprocess"]["deps"][-1] == "README.md"

    edit(copy / "params.yaml", "split: valid", "split: test")
    # The stopwatch cannot change a result, so its edit costs no training.
    assert "keeps the weights that vlrepro 0.1.0 trained" in run(copy, "dvc", "repro").stderr
    assert flatten(metrics_of(project)).items() < flatten(metrics_of(copy)).items()
    assert len(tracked_runs(copy, "sign")[1]) == 2
    assert not (copy / "reports/hello").exists()
    run(copy, "dvc", "repro", "--force", "--single-item", "train")
    assert (copy / "reports/hello").exists()
    assert (copy / RECOGNISER).read_bytes() == (project / RECOGNISER).read_bytes()
    earlier = vlrepro.load(copy / "work/vlrepro-0.1.0/models")
    assert earlier.predict(ROWS) == vlrepro.load(project).predict(ROWS)

    edit(copy / "params.yaml", next(line for line in after if "max_cut_share:" in line), "")
    commit(copy)
    messages = run(copy, "vlrepro", "upgrade").stderr
    assert "these keys are new: data.max_cut_share" in messages
    assert "will rerun: no stage" in messages
    assert read(copy / "params.yaml")["evaluate"]["split"] == "test"
    commit(copy)

    newer = shutil.copytree(ROOT / "src", tmp_path / "newer")
    edit(newer / "vlrepro/project/version.py", f'"{VERSION}"', '"9.0.0"')
    edit(newer / HISTORY.removeprefix("src/"), "now = time.", "now = 1 + time.")
    append(newer / "vlrepro/engine/optimizers.py", "print('newer')\n")
    messages = run(copy, "vlrepro", "upgrade", PYTHONPATH=str(newer)).stderr
    assert "will rerun: train" in messages
    assert all(text in (copy / HISTORY).read_text() for text in ("= greet()", "1 + time."))
    assert read(copy / "dvc.yaml")["stages"] == stages
    assert f"has vlrepro 9.0.0, and {VERSION} is installed" in refusal(copy)


def test_an_unedited_project_keeps_its_weights_unless_a_split_moves(second_release, tmp_path):
    """The second release held out clips by default, and this one holds out signers."""
    sentences = [f"{first} {second}" for first in SENTENCES for second in ("A", "B C", "C A")]
    write_split(tmp_path / "clips", "train", sentences, 133, signer=lambda gloss: f"{len(gloss)}")
    options = "--data", tmp_path / "clips", "--set", "data.valid_share=0.3"
    old = released_project(second_release, tmp_path / "old", *SIGN, *options)
    run(old, "dvc", "repro", "train")
    commit(old)
    weights = (old / RECOGNISER).read_bytes()
    messages = run(old, "vlrepro", "upgrade").stderr
    assert "data.split_by is now auto" in messages
    assert "evaluate.split is now valid" in messages
    assert "train will keep the earlier weights if" in messages

    edit(old / "params.yaml", "split_by: auto", "split_by: clip")
    messages = run(old, "dvc", "repro").stderr
    assert "train keeps the weights that vlrepro 0.2.0 trained" in messages
    assert "20/20" not in messages
    assert (old / RECOGNISER).read_bytes() == weights
    setups = map(json.loads, (old / "setups.jsonl").read_text().splitlines())
    (note,) = next(each for each in setups if each["stage"] == "train")["resumed_across"]
    assert "vlrepro 0.2.0 trained these weights" in note
    verified = run(old, "vlrepro", "verify", "--from", "train")
    assert note in verified.stderr
    assert "keeps the weights" not in verified.stdout + verified.stderr

    edit(old / "params.yaml", "\nseed: 0", "\nseed: 1")
    assert "20/20" in run(old, "dvc", "repro", "train").stderr
    edit(old / "params.yaml", "\nseed: 1", "\nseed: 0")
    append(old / "src/vlrepro/engine/optimizers.py", "print('mine')\n")
    assert "20/20" in run(old, "dvc", "repro", "train").stderr
    git(old, "checkout", "src")

    edit(old / "params.yaml", "split_by: clip", "split_by: auto")
    messages = run(old, "dvc", "repro", "train").stderr
    assert "A split may have moved" in messages
    assert "20/20" in messages
    assert (old / RECOGNISER).read_bytes() != weights
    assert (old / "work/vlrepro-0.2.0" / RECOGNISER).read_bytes() == weights


def killed_upgrade(project, step):
    """Run `upgrade` with a git that kills it just after the first command that holds `step`."""
    (tools := project.parents[1] / "tools").mkdir(exist_ok=True)
    (tools / "git").write_text(
        f'#!/bin/sh\n{shutil.which("git")} "$@"; code=$?\n'
        f'case "$GIT_INDEX_FILE:$*" in :*"{step}"*) kill -KILL $PPID;; esac\nexit $code\n'
    )
    (tools / "git").chmod(0o755)
    variables = environment(is_cold=True, PATH=f"{tools}{os.pathsep}{os.environ['PATH']}")
    command = [sys.executable, "-m", "vlrepro", "upgrade"]
    result = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    assert result.returncode == -9, result.stderr
    assert "Upgraded" not in result.stderr


def test_an_own_family_in_a_subfolder_is_upgraded_whole_however_often_it_is_killed(
    second_release, tmp_path
):
    family = shutil.copytree(second_release / "examples/spirals", tmp_path / "spirals")
    edit(family / "stages.py", "import torch\n", "import torch\nimport vlrepro.engine.plan\n")
    append(family / "stages.py", "from vlrepro.engine.processes import from_all\n")
    old = released_project(
        second_release, tmp_path / "outer/old", "--family", family, "--set", "train.steps=50"
    )
    (old / ".git").rename(old.parent / ".git")  # as if `init` had committed it in a subfolder
    git(old.parent, "add", "--all")
    git(old.parent, "commit", "--quiet", "--amend", "--no-edit")
    run(old, "dvc", "repro")
    edit(old / "dvc.yaml", "stages:\n", "stages:\n  mine: {cmd: 'true'}\n")
    append(old.parent / "notes.txt", "Mine\n")
    commit(old)
    append(old.parent / "notes.txt", "Not committed\n")
    then, scores, before = predicted(old, POINTS), metrics_of(old), state(old)

    killed_upgrade(old, "commit-tree")
    assert state(old) == before
    killed_upgrade(old, "update-index")
    edit(old / "src/vlrepro/errors.py", "import sys", "import sys  # meanwhile")
    assert "would overwrite" in refusal(old)
    edit(old / "src/vlrepro/errors.py", "  # meanwhile", "")
    for step in ("checkout-index", "update-ref ORIG_HEAD", "update-ref -m"):
        killed_upgrade(old, step)
    assert "Upgraded" in run(old, "vlrepro", "upgrade").stderr
    assert git(old, "rev-parse", "HEAD^1") == before[0]
    assert state(old)[1] == before[1]  # the same branch, with only the notes changed
    assert "mine" in read(old / "dvc.yaml")["stages"]
    assert "all_gather as from_all" in (old / "src/custom/spirals/stages.py").read_text()

    edit(old / "params.yaml", "split: valid", "split: test")
    run(old, "dvc", "repro")
    assert (predicted(old, POINTS), metrics_of(old)) == (then, scores)
    (rows := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, POINTS)))
    earlier = "--model", "work/vlrepro-0.2.0/models", "--trust-code"
    lines = run(old, "vlrepro", "predict", rows, *earlier).stdout.splitlines()
    assert list(map(json.loads, lines)) == then


def test_a_conflict_is_left_as_git_leaves_one_and_can_be_aborted(copy):
    edit(copy / STOPWATCH, "Phases nest, and time counts", "Time counts")
    commit(copy)
    before = state(copy)
    for settles in (False, True):
        assert f"change {HISTORY}" in the_error(run(copy, "vlrepro", "upgrade", check=False))
        assert f"UU {HISTORY}" in git(copy, "status", "--porcelain")
        assert '\n<<<<<<< yours\n        """Time counts' in (copy / HISTORY).read_text()
        if not settles:
            git(copy, "merge", "--abort")
            assert state(copy) == before
    git(copy, "checkout", "--theirs", HISTORY)
    commit(copy)
    assert "already has this vlrepro" in run(copy, "vlrepro", "upgrade").stderr
    run(copy, "vlrepro", "report", "out")  # of the earlier version's run


def test_without_a_branch_or_an_unedited_first_commit_it_refuses(copy):
    git(copy, "checkout", "--quiet", "--detach")
    assert "git is on no branch" in refusal(copy)
    append(copy / "src/vlrepro/sign/ctc.py", "MINE = 1\n")
    git(copy, "checkout", "--quiet", "--orphan", "squashed")
    commit(copy)
    assert "lacks the commit that `init` or `upgrade` made" in refusal(copy)
    git(copy, "commit", "--quiet", "--amend", "-m", "Start the project")
    assert "would undo those edits" in refusal(copy)


def test_an_earlier_commit_of_a_version_is_checked_by_its_own_code(tmp_path):
    release = check_out(SECOND_RELEASE, tmp_path / "release")
    append(release / "src/vlrepro/errors.py", "NOT_YET_RELEASED = 1\n")
    old = released_project(release, tmp_path / "old", "--preset", "smoke")
    first = git(old, "rev-parse", "HEAD").strip()
    append(old / "src/vlrepro/errors.py", "MINE = 1\n")
    git(old, "commit", "--quiet", "--all", "--amend", "--no-edit")
    assert "would undo those edits" in refusal(old)
    git(old, "reset", "--quiet", "--hard", first)
    assert "Upgraded" in run(old, "vlrepro", "upgrade").stderr
    new = first_params(find_family("text-to-image"), "smoke", [], None, None)
    assert read(old / "params.yaml") == read(new)
