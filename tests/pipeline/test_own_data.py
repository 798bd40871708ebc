"""A three-stage cascade, trained offline on a folder of eight images."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

import vlrepro
from support import (
    environment,
    flat,
    run,
    run_stage,
    set_param,
    stages_run,
    the_error,
    tracked_runs,
)

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}
OFFLINE = {"HF_HUB_OFFLINE": "1"}
WEIGHTS = "models/unets/base/model.safetensors"


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_t5):
    root = tmp_path_factory.mktemp("own")
    (root / "pictures").mkdir()
    for name, colour in COLOURS.items():
        for shade in range(4):
            Image.fromarray(flat(colour, 40, 60) + shade).save(root / f"pictures/{name}{shade}.png")
            (root / f"pictures/{name}{shade}.txt").write_text(name)
    changes = [f"text_encoder.model={tiny_t5}", "evaluate.dinov2=null", "data.image_size=32"]
    changes += [
        "unets.base.train.steps=300",
        "unets.base.train.accumulation=2",
        "sampling.steps=10",
    ]
    flags = [flag for change in changes for flag in ("--set", change)]
    run(root, "vlrepro", "init", "project", "--preset", "smoke", "--data", "pictures", *flags)
    folder = root / "project"
    third = YAML().load(folder / "params.yaml")["unets"]["sr"]
    third["image_size"], third["lowres"]["image_size"] = 32, 16
    set_param(folder, "unets.large", third)
    assert "train@large" in stages_run(run(folder, "dvc", "repro", **OFFLINE))
    return folder


def test_it_draws_the_colour_asked_for(project):
    model = vlrepro.load(project)
    for name, colour in COLOURS.items():
        for image in model.generate(name, count=3):
            assert image.size == (32, 32)
            assert np.abs(np.asarray(image).astype(int) - colour).mean() < 25


def test_after_kill_9_it_resumes_to_the_same_bytes_in_the_same_run(project, copy):
    (copy / "mlflow.db").unlink()
    command = ["python", "-m", "dvc", "repro", "--force", "--single-item", "train@base"]
    with subprocess.Popen(command, cwd=copy, env=environment(), start_new_session=True) as process:
        while not list(copy.glob("work/train@base/*/step-*.pt")):
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    assert "Resuming from step" in run(copy, *command[2:]).stderr
    for output in (WEIGHTS, "reports/plots/base/train.csv"):
        assert (copy / output).read_bytes() == (project / output).read_bytes()
    client, [(_, [(_, trained)])] = tracked_runs(copy)
    assert trained.info.status == "FINISHED"
    steps = {point.step for point in client.get_metric_history(trained.info.run_id, "train_loss")}
    assert steps == set(range(10, 301, 10))


def test_training_starts_from_another_models_weights(project, copy):
    set_param(copy, "unets.base.train.init_from", str(project / "models"))
    set_param(copy, "unets.base.train.steps", 10)
    run_stage(copy, "train", "base")
    warm, cold = (
        float((folder / "reports/plots/base/train.csv").read_text().splitlines()[1].split(",")[1])
        for folder in (copy, project)
    )
    assert warm < cold / 3
    set_param(copy, "unets.base.network.context_width", 8)
    assert "init_from needs a network of the same shape" in the_error(
        run_stage(copy, "train", "base", check=False)
    )


def test_pictures_put_in_a_stages_folder_are_not_deleted(project, copy):
    mine = shutil.copytree(project.parent / "pictures", copy / "data/raw/mine")
    set_param(copy, "data.source", "data/raw/mine")
    assert "Move your files" in the_error(run(copy, "dvc", "repro", check=False))
    assert len(list(mine.iterdir())) == 16


def test_a_missing_feature_model_is_reported_before_training(copy):
    set_param(copy, "evaluate.dinov2", "./gone")
    result = run_stage(copy, "encode", check=False)
    assert "evaluate.dinov2 is ./gone, but that folder does not exist" in the_error(result)


def test_divergence_fails_the_stage_and_its_run(copy):
    (copy / "mlflow.db").unlink()
    shutil.rmtree(copy / "models/unets/base")
    set_param(copy, "unets.base.train.learning_rate", 1e30)
    assert "is not finite at step" in the_error(run_stage(copy, "train", "base", check=False))
    assert not (copy / WEIGHTS).exists()
    _, [(parent, [(_, trained)])] = tracked_runs(copy)
    assert parent.info.status == trained.info.status == "FAILED"
