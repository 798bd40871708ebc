"""The captioner's smoke preset, with its real encoder and parser, through real DVC and MLflow."""

import base64
import json
import shutil

import matplotlib
import numpy as np
import pytest
from PIL import Image

import vlrepro
from browsing import click_example, expect, expect_message, page_of, press, upload
from family_checks import status
from long_run_checks import logged_model
from paper_checks import check_report
from support import (
    ROOT,
    commit,
    metrics_of,
    run,
    run_stages,
    set_param,
    stages_run,
    the_error,
    tracked_runs,
    with_empty_store,
)
from vlrepro.config.params import read_params
from vlrepro.config.schema import flatten
from vlrepro.families.captioner.scenes import make_scene
from vlrepro.families.captioner.settings import Params
from vlrepro.io.files import hash_files
from vlrepro.pretrained.image_encoders import ImageEncoder

STAGES = [
    "download",
    "benchmarks",
    "preprocess",
    "encode",
    "comparisons",
    "train",
    "evaluate",
    "generate",
]
CAPTIONS = ["A red cup is above a blue box.", "A blue cup is above a red box."]


@pytest.fixture(scope="module")
def project(tmp_path_factory, parser_folder):
    folder = tmp_path_factory.mktemp("captioner") / "my project"
    options = "--family", "captioner", "--preset", "smoke", "--set", "evaluate.split=test"
    run(folder.parent, "vlrepro", "init", folder, *options)
    assert stages_run(run(with_empty_store(folder), "dvc", "repro")) == ["link", *STAGES]
    commit(folder)
    return folder


@pytest.fixture(scope="module")
def model(project):
    return vlrepro.load(project)


@pytest.fixture
def picture(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (50, 70, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    return tmp_path / "noise.png"


def test_every_figure_stands_beside_its_baselines_and_its_method(project):
    metrics = metrics_of(project)
    assert metrics["scorer"]["precision"] == "float32"
    assert metrics["scorer"]["encoder"].startswith("facebook/dinov2-small@ed25f3a3")
    assert metrics["scorer"]["parser"] == "en_core_web_sm@3.8.0"
    scenes = metrics["generated_scenes"]
    assert scenes["scored"] == scenes["items"] > 80
    for row in scenes["accuracy"].values():
        assert list(row) == [
            "model",
            "per_piece",
            "blind",
            "over_blind",
            "regression",
            "fewer_words",
            "chance",
            "ties",
        ]
    assert scenes["accuracy"]["add_obj"]["fewer_words"] == 1
    assert list(metrics["swaps"]["accuracy"]) == ["attributes", "nouns", "overall"]
    assert metrics["own_image"]["regression"] > 0.5
    assert metrics["loss"]["model"] < 3  # a uniform guess costs more than 5.5


def test_one_row_holds_the_run_and_the_best_checkpoint_is_chosen_on_negatives(project):
    client, [(parent, stages)] = tracked_runs(project, "captioner")
    assert [(name, each.info.status) for name, each in stages] == [(s, "FINISHED") for s in STAGES]
    scores = {k: v for k, v in flatten(metrics_of(project)).items() if not isinstance(v, str)}
    assert scores.items() <= parent.data.metrics.items()
    errors, losses = (
        client.get_metric_history(dict(stages)["train"].info.run_id, f"valid_{name}")
        for name in ("error", "loss")
    )
    assert [point.step for point in errors] == list(range(3, 61, 3))  # twice an epoch
    best = min((e.value, loss.value, e.step) for e, loss in zip(errors, losses, strict=True))
    assert json.loads((project / "models/decoder/config.json").read_text())["step"] == best[2]


def test_its_report_has_its_scores_and_figures(project, tmp_path):
    check_report(project, tmp_path / "paper", "Own image", "own_image.model")


def test_a_run_that_gets_more_epochs_goes_on_and_ends_as_a_long_one_does(project, copy):
    (copy / "dvc.lock").unlink()  # or the stage would take the second run for `dvc repro --force`
    epochs = read_params(Params, copy / "params.yaml").train.epochs
    set_param(copy, "train.epochs", epochs * 4 // 5)
    run_stages(copy, "train")
    set_param(copy, "train.epochs", epochs)
    assert "Resuming from step" in run_stages(copy, "train").stderr
    assert hash_files(copy / "models/decoder") == hash_files(project / "models/decoder")


def test_a_change_reaches_only_the_stages_that_use_it(copy):
    def changed():
        return status(copy) - {"fingerprint"}

    assert changed() == set()
    set_param(copy, "decoder.order", "parallel")
    assert changed() == {"train"}
    set_param(copy, "text.vocabulary", 300)
    assert changed() == {"encode", "train"}


def test_predict_reproduces_what_evaluate_reported(project, model):
    params, total = read_params(Params, project / "params.yaml"), 0.0
    for number in range(params.scenes.test):
        scene, claims = make_scene(params.scenes, 0, "test", number)
        captions = list(dict.fromkeys(map(str, claims)))
        total -= sum(model.predict([{"image": scene.draw(), "captions": captions}])[0]["scores"])
    pieces = np.load(project / "data/encoded/test-trees-lengths.npy").sum()
    assert total / pieces == pytest.approx(metrics_of(project)["loss"]["model"], rel=1e-3)


def test_an_image_is_encoded_once_for_all_its_captions_and_rows(model, picture, monkeypatch):
    seen, encode = [], ImageEncoder.encode
    monkeypatch.setattr(ImageEncoder, "encode", lambda e, p: seen.append(len(p)) or encode(e, p))
    many = [f"There is a red cup above {number} boxes." for number in range(200)]
    rows = [(picture, many), (Image.new("L", (9, 9)), CAPTIONS), (str(picture), CAPTIONS * 2)]
    results = model.predict({"image": image, "captions": captions} for image, captions in rows)
    _, dark, noise = (result["scores"] for result in results)
    assert (seen, len(results[0]["scores"])) == ([1, 1], 200)
    assert dark != noise[:2] == noise[2:]


def test_the_command_works_from_a_moved_model_without_hub_or_cache(project, model, picture):
    moved = shutil.copytree(project / "models", picture.parent / "moved")
    captions = [*CAPTIONS, "$\\frac{ 猫 <b>100%</b> 🙂"]
    file = picture.with_name("rows.jsonl")
    file.write_text(json.dumps({"image": "noise.png", "captions": captions}), encoding="utf-16")
    empty = str(picture.parent / "empty")
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "XDG_CACHE_HOME": empty}
    # On a busy machine, Matplotlib says on stderr that it is listing the fonts anew.
    variables["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    result = run(moved, "vlrepro", "predict", file, "--model", ".", "--out", "figures", **variables)
    row = json.loads(result.stdout)
    (expected,) = model.predict([{"image": picture, "captions": captions}])
    assert row["scores"] == pytest.approx(expected["scores"], abs=1e-3)
    assert Image.open(row["figure"]).format == "PNG"
    assert not result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"captions": ["A cup", " "]}, "row 2: caption 2 is empty"),
        ({"captions": "A cup"}, 'row 2: "captions" must be a list'),
        ({"captions": [None]}, "row 2: caption 1 is None, not text"),
        ({"captions": ["cup " * 76]}, "row 2: caption 1 has 76 pieces"),
        ({"image": "gone.png"}, "row 2: the image 'gone.png' is no file"),
        ({"image": b"text"}, "row 2: the image cannot be used"),
        ({"image": Image.new("RGB", (0, 4))}, "row 2: the image cannot be used"),
    ],
)
def test_a_bad_row_is_named(model, picture, change, message):
    row = {"image": picture, "captions": CAPTIONS}
    with pytest.raises(vlrepro.UserError, match=message):
        model.predict([row, row | change])


def test_the_logged_model_scores_as_the_python_interface_does(project, model, picture, monkeypatch):
    import pandas as pd

    logged = logged_model(project, "captioner", monkeypatch)
    images = [str(picture), base64.b64encode(picture.read_bytes()).decode()]
    table = pd.DataFrame({"image": images, "captions": [CAPTIONS] * 2})
    (expected,) = model.predict([{"image": picture, "captions": CAPTIONS}])
    assert logged.predict(table)["scores"].tolist() == [expected["scores"]] * 2


def test_the_shared_commands_know_this_family(project, tmp_path):
    assert "Generated scenes" in run(project, "vlrepro", "inspect").stdout
    run(project, "vlrepro", "export", tmp_path / "pairs")
    assert len(list(tmp_path.glob("pairs/test/*.png"))) == 16
    result = run(project, "vlrepro", "generate", "a cup", "--out", tmp_path / "no", check=False)
    assert "Use `vlrepro predict`" in the_error(result)
    flags = "--model", ".", "--out", tmp_path / "captions.jsonl"
    result = run(project, "vlrepro", "caption", tmp_path / "pairs", *flags, check=False)
    assert "only scores captions" in the_error(result)


def test_its_page_ranks_captions_away_from_the_project(project, tmp_path):
    folder, captions = (
        shutil.copytree(project / "models", tmp_path / "moved"),
        ["a red square", "{{7*7}} ${7*7} <b>", "a blue square"],
    )
    row = {"image": ROOT / "tests/stored/version-1/red.png", "captions": captions}
    scores = vlrepro.load(folder).predict([row])[0]["scores"]
    (tmp_path / "text.png").write_text("no picture")
    with page_of(tmp_path, "--model", folder) as page:
        click_example(page)
        expect(page.locator(".words")).to_have_count(3)
        upload(page, "Picture", tmp_path / "text.png")
        press(page, "Rank")
        expect_message(page, "cannot be read as a picture")
        upload(page, "Picture", row["image"])
        page.get_by_label("Captions").fill("\n".join(captions))
        press(page, "Rank")
        for place, number in enumerate(np.argsort(scores)[::-1]):
            expect(page.get_by_text(f"{place + 1}. Score: {scores[number]:.1f}")).to_be_visible()
            words = page.locator(".words").nth(place).locator("span").all_inner_texts()
            assert "".join(word.split()[0] for word in words) == captions[number].replace(" ", "")
            assert sum(float(word.split()[1]) for word in words) == pytest.approx(
                scores[number], abs=0.5
            )
