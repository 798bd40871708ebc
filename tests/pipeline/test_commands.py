"""The commands and the Python interface, on the smoke model."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vlrepro
from support import (
    ROOT,
    dead_address,
    environment,
    new_project,
    run,
    run_stage,
    stages_run,
    the_error,
)
from vlrepro.families.registry import family_packages, find_family
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.project.version import VERSION

AWKWARD = ["red heart", '../"quoted" $(x) é $\\frac$', "007"]


@pytest.fixture(scope="module")
def model(smoke):
    return vlrepro.load(smoke / "models")


def json_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def test_generate_works_from_a_moved_model_without_the_hub(smoke, model, tmp_path):
    shutil.copytree(smoke / "models", tmp_path / "moved")
    (tmp_path / "prompts.txt").write_text("\r\n\r\n".join(AWKWARD[1:]), encoding="utf-16")
    flags = ["--model", "moved", "--out", "out", "--seed", 7, "--count", 2, "--guidance", "3,1"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    result = run(
        tmp_path, "vlrepro", "generate", AWKWARD[0], "--prompts", "prompts.txt", *flags, **offline
    )
    rows = json_rows((tmp_path / "out/metadata.jsonl").read_text())
    assert [(row["prompt"], row["seed"]) for row in rows] == [
        (p, s) for p in AWKWARD for s in (7, 8)
    ]
    assert result.stdout.split() == [f"out/{row['file_name']}" for row in rows]
    for row in rows:
        (alone,) = model.generate([row["prompt"]], seed=row["seed"], guidance=[3, 1])
        assert Image.open(tmp_path / "out" / row["file_name"]).tobytes() == alone.tobytes()


def test_predict_gives_a_line_for_each_line(smoke, model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"prompt": "cat", "seed": 4}\n{"prompt": ""}\n')
    result = run(smoke, "vlrepro", "predict", tmp_path / "in.jsonl", "--out", tmp_path / "out")
    expected = model.predict([{"prompt": "cat", "seed": 4}, {"prompt": ""}])
    for row, wanted in zip(json_rows(result.stdout), expected, strict=True):
        assert Path(row["image"]).parent == tmp_path / "out"
        assert Image.open(row["image"]).tobytes() == wanted["image"].tobytes()


def test_a_rows_own_settings_are_used_for_that_row_alone(model):
    settings = {"guidance": [6, 1], "steps": 3, "sampler": "ddim"}
    own, plain = model.predict([{"prompt": "cat", **settings}, {"prompt": "cat"}])
    assert [own["image"]] == model.generate("cat", **settings)
    assert [plain["image"]] == model.generate("cat") != [own["image"]]
    with pytest.raises(vlrepro.UserError, match="row 2: steps must be at least 1"):
        model.predict([{"prompt": "cat"}, {"prompt": "cat", "steps": 0}])


def test_checkpoints_of_both_u_nets_draw_together(smoke, model, tmp_path):
    def drawn(*wishes):
        flags = [word for wish in wishes for word in ("--checkpoint", wish)]
        result = run(smoke, "vlrepro", "generate", "cat", "--out", tmp_path, *flags)
        return Image.open(result.stdout.strip()).tobytes()

    assert drawn("120") == model.generate("cat")[0].tobytes() != drawn("120", "sr=60")


def test_earlier_pictures_are_never_overwritten(model, tmp_path):
    paths = {model.predict([{"prompt": "cat"}], tmp_path)[0]["image"] for _ in range(2)}
    assert len(paths) == len(json_rows((tmp_path / "metadata.jsonl").read_text())) == 2


def test_a_data_sets_table_is_not_added_to(model, tmp_path):
    (tmp_path / "metadata.jsonl").write_text('{"file_name": "a.png", "caption": "a"}\n')
    with pytest.raises(vlrepro.UserError, match="Name another folder"):
        model.predict([{"prompt": "cat"}], tmp_path)


def test_numpy_numbers_are_numbers(model):
    options = {"seed": 1, "count": 2, "steps": 3, "guidance": 4}
    from_numpy = model.generate("cat", **{key: np.int64(value) for key, value in options.items()})
    assert from_numpy == model.generate("cat", **options)


def test_prompt_seed_and_each_setting_change_the_image(model):
    changes = [{}, {"seed": 1}, {"steps": 7}, {"guidance": 6}, {"sampler": "dpmpp"}]
    images = [model.generate("red heart", **change)[0] for change in changes] + model.generate(
        "man"
    )
    assert len({image.tobytes() for image in images}) == 6
    assert {(image.mode, image.size) for image in images} == {("RGB", (16, 16))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be at least 1"),
        ({"guidance": [1, 2, 3]}, "one for each of: base, sr"),
        ({"guidance": float("nan")}, "finite"),
        ({"sampler": "eular"}, "'ddim'"),
        ({"seed": -1}, "seed is -1"),
        ({"count": 0}, "at least 1"),
    ],
)
def test_bad_options_are_explained(model, options, message):
    with pytest.raises(vlrepro.UserError, match=message):
        model.generate("cat", **options)


def test_a_bad_row_is_refused_before_anything_is_drawn(model, tmp_path):
    with pytest.raises(vlrepro.UserError, match="row 2: 'promt' is not a known key"):
        model.predict([{"prompt": "cat"}, {"promt": "dog"}], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_over_long_prompt_gives_one_message(smoke, tmp_path):
    (tmp_path / "prompts.txt").write_text("cat\n" + "very " * 700)
    arguments = ["--prompts", "prompts.txt", "--out", "out", "--model", smoke]
    result = run(tmp_path, "vlrepro", "generate", *arguments, check=False)
    assert "prompts.txt, line 2" in the_error(result)
    assert "3,499 characters, and the model reads at most 64 pieces" in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_a_missing_model_folder_gives_one_message(tmp_path):
    result = run(
        tmp_path, "vlrepro", "generate", "cat", "--out", "out", "--model", "gone", check=False
    )
    assert "The model folder gone does not exist" in the_error(result)


def test_an_unreachable_hub_gives_one_message(smoke, tmp_path):
    for name in ("params.yaml", "dvc.yaml"):
        shutil.copy(smoke / name, tmp_path)
    with dead_address() as hub:
        variables = {
            "PYTHONPATH": str(smoke / "src"),
            "HF_ENDPOINT": hub,
            "HF_HOME": str(tmp_path / "empty"),
        }
        result = run_stage(tmp_path, "encode", check=False, **variables)
    assert f"could not be fetched from the hub at {hub}" in the_error(result)
    assert len(result.stderr.splitlines()) == 1


def test_export_writes_every_prepared_pair(smoke, tmp_path):
    run(smoke, "vlrepro", "export", tmp_path / "out")
    tables = sorted((tmp_path / "out").glob("*/metadata.jsonl"))
    assert [table.parent.name for table in tables] == ["test", "train", "valid"]
    files = [
        table.parent / row["file_name"] for table in tables for row in json_rows(table.read_text())
    ]
    assert len(files) == 320
    assert {Image.open(file).size for file in files} == {(16, 16)}
    assert "OpenMoji" in (tmp_path / "out/CREDIT.md").read_text()


def test_init_never_overwrites_and_leaves_nothing_when_refused(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert "never overwrites" in the_error(run(tmp_path, "vlrepro", "init", ".", check=False))
    for flags, message in [
        (["--preset", "smok"], "Did you mean 'smoke'"),
        (["--family", "audio"], "no family 'audio'"),
        (["--data", "gone"], "gone, which is no file or folder"),
        (["--set", "unets.base.image_size=30"], "multiple of 8"),
    ]:
        assert message in the_error(run(tmp_path, "vlrepro", "init", "new", *flags, check=False))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_preset_shows_the_difference_and_keeps_the_old_file(tmp_path):
    assert "not a vlrepro project" in the_error(
        run(tmp_path, "vlrepro", "preset", "gpu", check=False)
    )
    run(tmp_path, "vlrepro", "init", ".", "--set", "seed=5")
    difference = run(tmp_path, "vlrepro", "preset", "gpu").stdout
    assert "\n-seed: 5" in difference
    assert "\n+  image_size: 256" in difference
    assert "\n  image_size: 256" in (tmp_path / "params.yaml").read_text()
    assert ["seed: 5" in old.read_text() for old in tmp_path.glob("work/params-*")] == [True]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "vlrepro", "generate", "--help"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "mlflow", "numpy", "transformers"}


def test_ui_serves_this_projects_runs(smoke):
    with dead_address() as address:
        pass  # now a free port
    command = [sys.executable, "-m", "vlrepro", "ui", "--port", address.rpartition(":")[2]]
    url = f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=text-to-image"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=smoke, env=environment(), start_new_session=True) as server:
        try:
            for _ in range(240):
                with contextlib.suppress(OSError), opener.open(url, timeout=5) as response:
                    experiment = json.load(response)["experiment"]
                    break
                time.sleep(0.5)
            else:
                pytest.fail("the server did not answer")
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert experiment["artifact_location"].startswith(str(smoke))


def test_stages_start_from_tcsh(tmp_path):
    if not (shell := shutil.which("tcsh")):
        pytest.skip("needs tcsh")
    project = new_project(tmp_path, "sign")
    assert stages_run(run(project, "dvc", "repro", "link", SHELL=shell)) == ["link"]
    starts = {
        command.partition(name)[0]
        for name in family_packages()
        for command in re.findall("cmd: (.*)", render_pipeline(find_family(name)))
    }
    assert len(starts) == 1


def test_init_keeps_a_folders_own_readme_and_says_its_version(tmp_path):
    assert run(tmp_path, "vlrepro", "--version").stdout == f"vlrepro {VERSION}\n"
    (tmp_path / "README.md").write_text("Mine")
    assert "Kept your README.md" in run(tmp_path, "vlrepro", "init", ".").stderr
    assert (tmp_path / "README.md").read_text() == "Mine"
    assert (tmp_path / "requirements.txt").read_text() == (ROOT / "requirements.txt").read_text()
    assert run(tmp_path, "vlrepro", "--version").stdout.endswith(f"\nproject {VERSION}\n")
