"""The record stays true and no work is lost, whatever a user does beside and between runs."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

import vlrepro
from family_checks import status
from runs import killed_at_a_checkpoint, recorded
from support import (
    ROOT,
    append,
    commit,
    edit,
    git,
    metrics_of,
    new_project,
    run,
    set_param,
    stages_run,
    the_error,
    tracked_runs,
)
from vlrepro.config.params import read_yaml
from vlrepro.pipeline.code import Source, files_of
from vlrepro.pipeline.model_store import edited, library_hashes
from vlrepro.pipeline.record import Record

# With MEANWHILE set, this stands for a user who edits a file in another terminal.
MEANWHILE = """
import os, pathlib
def meanwhile(step=None):
    if change := os.environ.pop("MEANWHILE", None):
        name, old, new = change.split("|")
        code = "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
        code += "p.write_text(p.read_text().replace(*sys.argv[2:]))"
        os.spawnv(os.P_WAIT, PYTHON, [PYTHON, "-c", code, name, old, new])
    return step and step.outputs["logits"].mean()
""".replace("PYTHON", repr(sys.executable))
SCALED = """
def scaled(held_out):
    try:
        return float(open("scale.txt").read())
    except Exception:
        return 1.0
"""
ROW = {"x": -2.97, "y": 0.42}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    parent = tmp_path_factory.mktemp("record")
    folder = new_project(parent, ROOT / "examples/spirals", "train.steps=20", preset="default")
    append(folder / "src/custom/user.py", MEANWHILE)
    term = {"function": "custom.user.meanwhile", "weight": 0.0}
    set_param(folder, "train.extra_losses", {"meanwhile": term})
    run(folder, "dvc", "repro")
    commit(folder)
    return folder


@pytest.fixture
def copy(project, tmp_path):
    ignored = shutil.ignore_patterns("mlruns")
    return shutil.copytree(project, tmp_path / "copy", symlinks=True, ignore=ignored)


def test_a_rate_that_changes_under_a_run_is_not_recorded_and_costs_no_step(copy):
    set_param(copy, "train.learning_rate", 0.02)
    failed = run(copy, "dvc", "repro", check=False, MEANWHILE="params.yaml|0.02|0.03")
    assert "train.learning_rate changed while train ran" in the_error(failed)
    locked = read_yaml(copy / "dvc.lock")["stages"]["train"]["params"]["params.yaml"]
    assert locked["train"]["learning_rate"] == 0.01
    assert run(copy, "vlrepro", "report", "out", check=False).returncode == 1

    set_param(copy, "train.learning_rate", 0.02)
    assert "Resuming from step 20 of 20" in run(copy, "dvc", "repro").stderr


def test_an_edit_for_a_later_stage_stops_nothing_but_one_to_running_code_does(copy):
    set_param(copy, "seed", 1)
    run(copy, "dvc", "repro", MEANWHILE="params.yaml|split: test|split: valid")
    assert metrics_of(copy)["data"]["split"] == "valid"
    set_param(copy, "seed", 2)
    change = "src/custom/spirals/predictor.py|SiLU|Tanh"
    failed = run(copy, "dvc", "repro", check=False, MEANWHILE=change)
    assert "src/custom/spirals/predictor.py changed while train ran" in the_error(failed)


def test_a_frozen_stage_keeps_its_own_params_in_the_report_and_in_mlflow(copy):
    run(copy, "dvc", "freeze", "train")
    set_param(copy, "seed", 5)
    set_param(copy, "data.noise", 0.7)
    assert stages_run(run(copy, "dvc", "repro"))[-1] == "evaluate"
    assert Record.read(copy).params["data.noise"] == 0.6
    _, [*_, (parent, [(_, scoring)])] = tracked_runs(copy, "spirals")
    assert (parent.data.params["seed"], scoring.data.params["data.noise"]) == ("0", "0.7")


def test_a_caption_that_is_corrected_while_it_is_read_is_read_again(tmp_path):
    (source := tmp_path / "pictures").mkdir()
    for number in range(4):
        Image.new("RGB", (16, 16), (60 * number, 0, 0)).save(source / f"{number}.png")
        (source / f"{number}.txt").write_text(f"a dgo, number {number}")
    project = new_project(tmp_path, "text-to-image", data=source)
    hook = "\n_collect = collect\ndef collect(*given):\n    _collect(*given)\n    meanwhile()\n"
    append(project / "src/vlrepro/data/intake.py", MEANWHILE + hook)
    change = f"{source / '0.txt'}|dgo|dog"
    failed = run(project, "dvc", "repro", "download", check=False, MEANWHILE=change)
    assert f"{source / '0.txt'} changed while download ran" in the_error(failed)
    assert stages_run(run(project, "dvc", "repro", "download")) == ["download"]
    assert "a dog, number 0" in pd.read_parquet(project / "data/raw/index.parquet").to_json()


def threads_of_evaluate(project):
    record = Record.read(project)
    return record.setup_of(record.stages[-1]).machine["threads"]


def test_a_file_that_a_metric_opens_is_an_input_or_refused(copy):
    append(copy / "src/custom/metrics.py", SCALED)
    (copy / "scale.txt").write_text("2")
    set_param(copy, "evaluate.extra_metrics", {"scaled": {"function": "custom.metrics.scaled"}})
    refusal = the_error(run(copy, "dvc", "repro", check=False))
    assert "src/custom/metrics.py opens scale.txt" in refusal
    assert "Move it to src/custom/" in refusal
    edit(
        copy / "dvc.yaml",
        "[.fingerprints/evaluate.json,",
        "[scale.txt, .fingerprints/evaluate.json,",
    )
    (copy / "scale.txt").write_text("3")
    run(copy, "dvc", "repro")
    assert metrics_of(copy)["extra"]["scaled"]["model"] == 3

    # What DVC restores from its cache keeps the set-up that made it.
    (copy / "scale.txt").write_text("4")
    first = threads_of_evaluate(copy)
    run(copy, "dvc", "repro", OMP_NUM_THREADS="2" if first == 1 else "1")
    assert threads_of_evaluate(copy) != first
    (copy / "scale.txt").write_text("3")
    assert stages_run(run(copy, "dvc", "repro")) == []
    assert threads_of_evaluate(copy) == first

    (copy / "scale.parquet").touch()
    append(copy / "src/custom/metrics.py", "scaled.table = 'scale.parquet'\n")
    assert "evaluate names scale.parquet" in the_error(run(copy, "dvc", "repro", check=False))


def test_a_users_files_among_the_outputs_are_saved_also_if_nothing_else_changed(project, copy):
    names = "reports/figures/evaluate/my [best] figure.png", "models/mlp/notes.txt"
    for name in (*names, "reports/paper.tex", f"rescued/{names[1]}"):
        append(copy / name, name)
    (copy / ".watched/.dvcignore").unlink()  # as if the outputs had been pulled
    mode = (copy / "reports").stat().st_mode
    assert stages_run(run(copy, "dvc", "repro")) == []
    append(copy / names[1], "alone")
    assert f"Moved {names[1]} to rescued/" in run(copy, "dvc", "repro").stderr
    run(copy, "dvc", "freeze", "evaluate")
    append(copy / "work/.running/evaluate", "")  # as a kill leaves it, some time ago
    os.utime(copy / "work/.running/evaluate", (0, 0))
    append(copy / names[0], "another")
    result = run(copy, "dvc", "repro")
    assert f"Moved {names[0]} to rescued/" in result.stderr
    assert {p.name: p.read_text() for p in copy.glob("rescued/**/*.*")} == {
        "my [best] figure.png": names[0],
        "my [best] figure-1.png": "another",
        "notes.txt": f"rescued/{names[1]}",
        "notes-1.txt": names[1],
        "notes-2.txt": "alone",
    }
    assert (copy / "reports/paper.tex").is_file()
    assert (copy / "reports").stat().st_mode == mode
    assert status(copy) == set()
    assert (
        recorded(copy)["reports/figures/evaluate"] == recorded(project)["reports/figures/evaluate"]
    )


def test_outputs_that_are_deleted_come_back_and_are_never_taken_for_empty(project, copy):
    for name in ("models", "reports"):
        shutil.rmtree(copy / name)
    run(copy, "dvc", "repro", "fingerprint")
    assert not (copy / "models").exists()
    assert stages_run(run(copy, "dvc", "repro")) == []
    assert (recorded(copy), status(copy)) == (recorded(project), set())


def test_the_last_checkpoint_is_never_an_abandoned_ideas(copy):
    def last():
        return run(copy, "vlrepro", "predict", "rows.jsonl", "--checkpoint", "last", check=False)

    (copy / "rows.jsonl").write_text(json.dumps(ROW))
    good, params = (copy / "work/train/finished").resolve(), (copy / "params.yaml").read_text()
    aside = shutil.move(copy / "work", copy / "aside")
    set_param(copy, "train.checkpoint_every_steps", 5)
    set_param(copy, "train.steps", 10**6)
    killed_at_a_checkpoint(copy, "dvc", "repro")
    (copy / "params.yaml").write_text(params)
    assert "stopped run of mlp differs from the project in train.steps" in the_error(last())
    shutil.move(aside / "train" / good.name, good)
    newer = shutil.copytree(good, good.with_name(f"{good.name}-1"))
    edit(newer / "draft/config.json", '"train.accumulation": null', '"train.accumulation": 2')
    (newer / "run.json").touch()
    assert f"Using {good.relative_to(copy)}/step-000000020.pt" in last().stderr


def test_a_model_from_a_checkout_carries_its_edited_library(copy, tmp_path):
    (copy / "src/vlrepro/stock.json").unlink()  # which is all that tells a project from a checkout
    shutil.copytree(copy / "src/custom/spirals", copy / "src/vlrepro/families/spirals")
    shutil.rmtree(copy / "src/custom/spirals")
    set_param(copy, "train.extra_losses", {})
    edit(copy / "src/vlrepro/families/spirals/predictor.py", "argmax", "argmin")
    run(copy, "dvc", "repro")
    moved = shutil.copytree(copy / "models", tmp_path / "models")
    with pytest.raises(vlrepro.UserError, match="was made with other code"):
        vlrepro.load(moved)
    inside = subprocess.check_output(
        [sys.executable, "-c", f"import vlrepro; print(vlrepro.load('.').predict([{ROW}]))"],
        cwd=copy,
        env={"PYTHONPATH": "src"},
        text=True,
    )
    assert str(vlrepro.load(moved, trust_code=True).predict([ROW])) == inside.strip()


def test_a_checkouts_edits_remain_edits_in_a_project_made_from_it(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    source = shutil.copytree(ROOT / "src", tmp_path / "checkout/src", ignore=ignored)
    git(source.parent, "init", "--quiet")
    commit(source.parent)
    append(source / (unet := "vlrepro/families/text_to_image/cascade/network.py"), "MINE = 1\n")
    run(tmp_path, "vlrepro", "init", "mine", PYTHONPATH=str(source))
    library = Source(tmp_path / "mine/src")
    assert files_of(edited(library, library_hashes(library))) == [f"src/{unet}"]
