"""The smoke preset through real DVC and real MLflow."""

import base64
import io
import json
import shutil
import subprocess

import pytest
from PIL import Image
from ruamel.yaml import YAML

import vlrepro
from family_checks import status
from source_edits import edit_definition
from support import image_bytes, metrics_of, run, set_param, stages_run, tracked_runs
from vlrepro.config.schema import flatten
from vlrepro.data.prepared import PreparedSplit
from vlrepro.families.registry import find_family
from vlrepro.io.files import hash_file

STAGES = ["download", "preprocess", "encode", "train@base", "train@sr", "evaluate", "generate"]
PHOTOS = find_family("text-to-image").presets["photos"]
OUTPUTS = ("data", "models", "reports")


def test_a_second_run_does_nothing_even_without_bytecode(smoke):
    caches = list((smoke / "src").rglob("__pycache__"))
    assert caches  # so the project's own copy of the source ran
    for cache in caches:
        shutil.rmtree(cache)
    assert stages_run(run(smoke, "dvc", "repro")) == []
    assert json.loads(run(smoke, "dvc", "status", "--json").stdout) == {}
    tracked = subprocess.check_output(["git", "ls-files", *OUTPUTS], cwd=smoke, text=True)
    assert {name for name in tracked.split() if "/links/" not in name} == {"data/.gitignore"}


def test_every_score_stands_beside_a_baseline(smoke):
    metrics = metrics_of(smoke)
    match = metrics["prompt_match"]
    assert min(match["copy_baseline"], match["regression_baseline"]) > match["chance"] > 0
    assert 0 < metrics["variety"]["real"] < 1
    assert metrics["variety"]["model"] > 0
    named = [
        text
        for text in PreparedSplit(smoke / "data/prepared", "test").captions()
        if "skin tone" in text
    ]
    subset = match["with_skin_tone"]
    assert 0 < subset["prompts"] <= min(len(named), match["prompts"])
    assert subset["chance"] == match["chance"]
    for who in ("model", "copy_baseline"):  # its matches are some of the whole's
        part, whole = (scores[who] * scores["prompts"] for scores in (subset, match))
        assert part == pytest.approx(round(part), abs=0.01)
        assert 0 <= round(whole - part) <= match["prompts"] - subset["prompts"]
    model, floor = metrics["dinov2"]["model"], metrics["dinov2"]["real_floor"]
    assert floor["kid_low"] < 0 < floor["kid_high"] < model["kid_low"] < model["kid"]
    assert floor["frechet_distance"] < model["frechet_distance"]
    enlarged = metrics["super_resolution"]["sr"]
    assert min(enlarged["psnr"].values()) > 14
    assert enlarged["kid"]["real"] < enlarged["kid"]["bicubic"]
    figures = {path.name for path in (smoke / "reports/figures").rglob("*.png")}
    assert figures == {"samples.png", "held_out.png", "memorisation.png", "losses.png"}


def test_outputs_hold_no_absolute_path_or_run_id(smoke):
    _, [(parent, stages)] = tracked_runs(smoke)
    banned = [str(smoke), "/.cache/", parent.info.run_id, *(r.info.run_id for _, r in stages)]
    for path in (path for name in OUTPUTS for path in (smoke / name).rglob("*.json*")):
        assert not any(text in path.read_text() for text in banned), path


def test_one_row_holds_the_whole_run(smoke):
    client, [(parent, stages)] = tracked_runs(smoke)
    assert [name for name, _ in stages] == STAGES
    assert {each.info.status for each in [parent, *dict(stages).values()]} == {"FINISHED"}
    assert parent.data.params["unets.sr.train.steps"] == "120"
    assert parent.data.params["data.source"] == "openmoji"
    scores = {k: v for k, v in flatten(metrics_of(smoke)).items() if not isinstance(v, str)}
    assert scores.items() <= parent.data.metrics.items()
    assert len(client.get_metric_history(parent.info.run_id, "base.train_loss")) == 12
    commits = subprocess.check_output(["git", "rev-list", "HEAD"], cwd=smoke, text=True).split()
    assert parent.data.tags["mlflow.source.git.commit"] == commits[-1]
    assert parent.data.tags["data.prepared.sha256"] == hash_file(
        smoke / "data/prepared/manifest.json"
    )


@pytest.mark.parametrize("stage", ["train@base", "train@sr"])
def test_training_logs_curves_speed_previews_and_checkpoints(smoke, stage):
    client, [(_, stages)] = tracked_runs(smoke)
    trained = dict(stages)[stage]
    losses = client.get_metric_history(trained.info.run_id, "valid_loss")
    assert [point.step for point in losses] == [30, 60, 90, 120]
    assert losses[-1].value < losses[0].value
    assert trained.data.metrics["examples_per_second"] > 0
    assert len(client.list_artifacts(trained.info.run_id, "previews")) == 2
    assert len(client.list_artifacts(trained.info.run_id, "checkpoints")) == 5


def test_the_logged_model_draws_what_the_python_interface_draws(smoke, monkeypatch):
    import mlflow
    import pandas as pd

    client, [(parent, _)] = tracked_runs(smoke)
    (logged,) = client.search_logged_models([parent.info.experiment_id])
    assert (logged.name, logged.params["sampling.steps"]) == ("text-to-image", "4")
    assert [output.model_id for output in parent.outputs.model_outputs] == [logged.model_id]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    model, ours = mlflow.pyfunc.load_model(logged.model_uri), vlrepro.load(smoke / "models")
    picture, mask = Image.linear_gradient("L").rotate(90), Image.linear_gradient("L")
    sent = (base64.b64encode(image_bytes(image)).decode() for image in (picture, mask))
    edit = {"negative": "cat", "strength": 0.7, "init_image": picture, "mask": mask}
    for rows, options in [
        ([edit | dict(zip(["init_image", "mask"], sent, strict=True)), {}], edit),
        ([{}], {}),
        ([{"seed": 3}], {"seed": 3}),
        ([{"guidance": 5.5, "steps": 2}, {}], {"guidance": 5.5, "steps": 2}),
        ([{}, {"sampler": "ddim", "steps": 2}], {}),
    ]:
        encoded = model.predict(pd.DataFrame({"prompt": "red heart", **r} for r in rows))["image"][
            0
        ]
        (expected,) = ours.generate("red heart", **options)
        assert Image.open(io.BytesIO(base64.b64decode(encoded))).tobytes() == expected.tobytes()


def test_guidance_reruns_only_scoring_and_dvcs_tools_work(copy):
    result = run(copy, "dvc", "exp", "run", "--name", "guided", "-S", "sampling.guidance=5")
    assert stages_run(result) == ["evaluate", "generate"]
    difference = json.loads(run(copy, "dvc", "metrics", "diff", "--json").stdout)
    assert difference["reports/metrics.json"]["dinov2.model.kid"]["diff"] != 0
    run(copy, "dvc", "plots", "show")
    page = (copy / "dvc_plots/index.html").read_text()
    assert all(name in page for name in ("base/train.csv", "sr/valid.csv", "samples.png"))
    assert json.loads((copy / "models/config.json").read_text())["sampling"]["guidance"] == 5
    _, [_, (parent, stages)] = tracked_runs(copy)
    assert (parent.info.run_name, parent.data.params["sampling.guidance"]) == ("guided", "5.0")
    assert {"prompt_match.model", "sr.valid_loss"} <= parent.data.metrics.keys()
    assert [name for name, _ in stages] == ["evaluate", "generate"]


def test_one_aided_u_net_is_chosen_by_its_samples_and_scored_as_photographs(copy, tiny_clip):
    base = YAML().load(copy / "params.yaml")["unets"]["base"]
    base["network"]["aids"] = YAML().load(PHOTOS)["unets"]["base"]["network"]["aids"]
    base["train"].update(steps=12, validate_every_steps=4, final_weights="samples")
    base["selection"].update(steps=2, dinov2_image_size=14)
    set_param(copy, "unets", {"base": base})
    set_param(copy, "sampling.internal_guidance", 1.5)
    for key, value in {"split": "valid", "match_space": "dinov2", "clip": str(tiny_clip)}.items():
        set_param(copy, f"evaluate.{key}", value)
    assert stages_run(run(copy, "dvc", "repro", "evaluate")) == ["link", "train@base", "evaluate"]
    metrics = metrics_of(copy)
    of_features = ["dinov2_prompt_match", "caption_match", "dinov2_variety", "dinov2"]
    assert list(metrics) == ["data", *of_features, "clip_score", "memorisation"]
    assert metrics["caption_match"]["real"] > metrics["caption_match"]["chance"] == 0.5
    counts = json.loads((copy / "data/prepared/manifest.json").read_text())["images"]
    assert metrics["data"] == {"split": "valid", "images": counts["valid"], "generated": False}
    assert metrics["clip_score"]["features"] == tiny_clip.name
    client, [*_, (parent, stages)] = tracked_runs(copy)
    curve = client.get_metric_history(dict(stages)["train@base"].info.run_id, "valid_kid")
    assert [point.step for point in curve] == [4, 8, 12]
    config = json.loads((copy / "models/unets/base/config.json").read_text())
    assert config["step"] == min(curve, key=lambda point: point.value).step
    logged = parent.data.metrics
    assert [name for name in logged if name.endswith("train_loss")] == ["base.train_loss"]
    assert vlrepro.load(copy).generate("cat")[0].size == (8, 8)


def test_a_change_reaches_only_the_stages_that_use_it(copy):
    def changed_stages():
        run(copy, "dvc", "repro", "fingerprint")
        return status(copy)

    edit_definition(copy / "src", "kernel_distance")
    assert changed_stages() == {"evaluate"}
    set_param(copy, "unets.sr.train.learning_rate", 0.001)
    assert changed_stages() == {"train@sr", "evaluate"}
    set_param(copy, "text_encoder.max_pieces", 40)
    assert changed_stages() == {"encode", "train@sr", "evaluate"}


@pytest.mark.parametrize(("key", "meant"), [("sampling.guidence", "guidance"), ("sede", "seed")])
def test_a_misspelt_key_stops_dvc_with_one_message(copy, key, meant):
    set_param(copy, key, 3)
    result = run(copy, "dvc", "repro", check=False)
    assert result.returncode != 0
    assert result.stderr.count(f"{key} is not a known key. Did you mean {meant!r}?") == 1
    assert "Traceback" not in result.stderr
