"""What people do to a long run, and to its model, in a project that DVC runs."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load

import vlrepro
from family_checks import status
from runs import killed_at_a_checkpoint, recorded
from support import append, run, run_stage, set_param, tracked_runs
from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
from vlrepro.engine.checkpoints import read_checkpoint
from vlrepro.io.layout import checkpoints_in


def answer(source, row):
    (result,) = vlrepro.load(source, trust_code=True).predict([row])
    return {k: v.tobytes() if isinstance(v, Image.Image) else v for k, v in result.items()}


def check_long_run(project, folder, capsys, row, stage="train", train="train"):
    """A shorter run is killed, used, edited, resumed and raised, and ends as the project's did."""
    ignored = shutil.ignore_patterns("mlruns", "work")
    copy = shutil.copytree(project, folder / "50% dôme #2", symlinks=True, ignore=ignored)
    params, old = flatten(read_yaml(copy / "params.yaml")), answer(project, row)
    length = f"{train}.epochs" if params.get(f"{train}.epochs") else f"{train}.steps"
    set_param(copy, length, params[length] * 4 // 5)
    set_param(copy, f"{train}.log_every_steps", 7)
    repro = "dvc", "repro", "--no-run-cache", stage
    killed_at_a_checkpoint(copy, *repro)

    assert answer(copy, row) == old
    assert "this is the last whole model" in capsys.readouterr().err
    (first, *_) = sorted(copy.glob(f"work/{stage}/*/step-*.pt"))
    assert answer(first, row).keys() <= old.keys()

    set_param(copy, f"{train}.log_every_steps", params.get(f"{train}.log_every_steps", 50))
    set_param(copy, f"{train}.checkpoint_every_steps", 33)
    append(copy / "src/vlrepro/engine/fit.py", "# A comment\n")
    resumed = run(copy, *repro)
    assert "Resuming from step" in resumed.stderr
    assert "Warning" not in resumed.stderr

    kept = checkpoints_in(copy / "work" / stage / "finished")
    start = max(kept) - round(params.get(f"{train}.decay_share", 0) * max(kept))
    set_param(copy, length, params[length])
    assert f"Resuming from step {start} of" in run(copy, *repro).stderr
    ours, theirs = recorded(copy), recorded(project)
    assert ours | {".fingerprints": ""} == theirs | {".fingerprints": ""}
    return copy


def check_checkpoints_are_models(copy, row, network, stage="train", train="train", same=True):
    """In a project that has just trained that `stage`. `same` if a checkpoint lacks nothing."""
    part = next(path.parent for path in copy.glob(f"models/**/{network}/config.json"))
    is_last = flatten(read_yaml(copy / "params.yaml")).get(f"{train}.final_weights") != "best"
    finished = Path("work", stage, "finished")
    final = max(checkpoints_in(copy / finished).values()).name if is_last else "best.pt"
    of_file = answer(copy / finished / final, row)
    assert (of_file == answer(copy, row)) if same else of_file

    (rows := copy / "rows.jsonl").write_text(json.dumps({**row, "imagee": 1}))
    wish = f"{network}={'last' if is_last else 'best'}"
    result = run(copy, "vlrepro", "predict", rows, "--checkpoint", wish, "--trust-code")
    assert f"Using {finished.with_name((copy / finished).readlink().name) / final}" in result.stderr
    assert json.loads(result.stdout).keys() == of_file.keys()

    before = (part / "model.safetensors").read_bytes()
    changes = {"init_from": str(finished / final), "steps": 1, "epochs": None}
    for key, value in {**changes, "learning_rate": 1e-30}.items():
        set_param(copy, f"{train}.{key}", value)
    assert "Starting from the weights in" in run_stage(copy, *stage.split("@")).stderr
    assert read_checkpoint(copy / finished / final)["step"] > 1
    started = json.loads((part / "config.json").read_bytes())["starting_weights"]
    assert started[-1]["weights"] == str(finished / final)
    assert not any("dinov2" in start["weights"] for start in started)
    assert _distance(before, (part / "model.safetensors").read_bytes()) < 1e-9


def _distance(*files):
    first, second = map(load, files)
    weights = (name for name in first if name.endswith("weight"))
    return max((first[name] - second[name]).abs().max() for name in weights)


def check_whole_and_stale(copy, row, train="train"):
    files = json.loads((copy / "models/config.json").read_bytes())["files"]
    there = {path.relative_to(copy / "models").as_posix() for path in copy.glob("models/*/**/*.*")}
    assert {name for name in there if not name.startswith("code/")} <= files.keys()
    for name in {name.partition("/")[0]: name for name in files}.values():
        path = copy / "models" / name
        path.rename(aside := copy / "aside")
        path.write_bytes(aside.read_bytes() + b" ")
        with pytest.raises(vlrepro.UserError, match=f"{name} is damaged or from another run"):
            vlrepro.load(copy, trust_code=True)
        aside.replace(path)

    (rows := copy / "rows.jsonl").write_text(f"{json.dumps({**row, 'note': 1})}\n" * 2)
    (warning,) = run(copy, "vlrepro", "predict", rows).stderr.splitlines()
    assert "rows.jsonl, line 1: the key 'note' is not used" in warning
    rows.write_text(json.dumps(row))
    params = (copy / "params.yaml").read_text()
    set_param(copy, f"{train}.learning_rate", 0.123)
    (warning,) = run(copy, "vlrepro", "predict", rows).stderr.splitlines()
    assert f"{train}.learning_rate is 0.123, but the recorded run had" in warning

    (copy / "params.yaml").write_text(params)
    set_param(copy, "data.credit", "Ann & Bo, CC BY 4.0")
    run(copy, "dvc", "repro", "fingerprint")
    assert status(copy) == {"evaluate"}


def logged_model(project, family, monkeypatch):
    """The newest, whose rows may name the files that tests make."""
    import mlflow

    monkeypatch.setenv("VLREPRO_SERVE_FILES", project.anchor)
    client, [*_, (parent, _)] = tracked_runs(project, family)
    (output,) = parent.outputs.model_outputs
    logged = client.get_logged_model(output.model_id)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    return mlflow.pyfunc.load_model(logged.model_uri)
