"""An autoencoder on IDX files of generated bars, through real DVC and MLflow."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vlrepro
from family_checks import check_needs_no_source
from long_run_checks import logged_model
from paper_checks import check_report
from published_sets import bars, mnist
from support import (
    commit,
    flat,
    metrics_of,
    run,
    run_stage,
    run_stages,
    set_param,
    stages_run,
    the_error,
    tracked_runs,
    with_empty_store,
)
from vlrepro.config.schema import flatten

STAGES = ["download", "preprocess", "train", "codes", "train_prior", "evaluate", "generate"]
TEST_IMAGES = [Image.fromarray(image) for image in bars(40, 1)[0]]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("autoencoder")
    changes = ["data.limit=null", "data.fit=frame", "data.background=black", "evaluate.border=2"]
    changes += ["network.channels=1", "network.loss=cross-entropy", "train.steps=300"]
    changes += ["train.learning_rate=0.02", "prior.train.learning_rate=0.03", "evaluate.split=test"]
    options = [
        "--family",
        "autoencoder",
        "--preset",
        "smoke",
        "--data",
        mnist(root / "x", (200, 40)),
    ]
    options += [flag for change in changes for flag in ("--set", change)]
    run(root, "vlrepro", "init", "my project", *options)
    with_empty_store(root / "my project")
    assert stages_run(run(root / "my project", "dvc", "repro")) == ["link", *STAGES]
    commit(root / "my project")
    return root / "my project"


@pytest.fixture(scope="module")
def model(project):
    return vlrepro.load(project)


def same(first, second):
    return [image.tobytes() for image in first] == [image.tobytes() for image in second]


def test_it_beats_its_baselines_and_one_row_holds_the_run(project):
    metrics = metrics_of(project)
    clean, sets = metrics["reconstruction"], metrics["dinov2"]
    assert clean["model"]["psnr"] > 20 > 10 > clean["mean_image"]["psnr"]
    assert metrics["denoising"]["model"]["psnr"] < clean["model"]["psnr"]
    assert metrics["denoising"]["input"]["psnr"] < 30
    for name in ("reconstructions", "correlated", "clustered", "interpolations", "real_floor"):
        assert {"frechet_distance", "kid", "precision", "recall", "f_8"} < sets[name].keys()
    assert sets["learned"]["frechet_distance"] < sets["independent"]["frechet_distance"]
    assert list(metrics["copies"]) == ["correlated", "clustered", "learned", "held_out"]
    assert list(metrics["copy_search"]) == ["images", "model", "phash", "long_phash"]
    assert sets["correlated"]["frechet_distance"] < sets["independent"]["frechet_distance"]
    _, [(parent, stages)] = tracked_runs(project, "autoencoder")
    assert [(name, each.info.status) for name, each in stages] == [(s, "FINISHED") for s in STAGES]
    scores = {k: v for k, v in flatten(metrics).items() if not isinstance(v, str)}
    assert scores.items() <= parent.data.metrics.items()
    assert 0 < dict(stages)["train"].data.metrics["train_quantisation_error"] < 1
    sheets = {path.stem for path in project.glob("reports/figures/generate/*")}
    assert sheets == {"reconstructions", "denoising", "samples", "interpolations", "edits"}


def test_the_exported_codes_are_the_final_models_with_names_and_labels(project, model):
    table = pd.read_parquet(project / "data/codes/test.parquet")
    assert table["name"].tolist() == [f"t10k#{number}" for number in range(40)]
    assert [list(labels) for labels in table["labels"]] == [["0"], ["1"]] * 20
    packed = np.load(project / "data/codes/test.npy")
    assert packed.shape == (40, 3)
    assert np.array_equal(np.unpackbits(packed, axis=1, count=20), model.encode(TEST_IMAGES))


def test_a_checkpoint_cannot_sample(project):
    with pytest.raises(vlrepro.UserError, match="A checkpoint encodes and decodes"):
        vlrepro.load(project / "work/train/finished/best.pt").sample()


@pytest.mark.parametrize("change", [("kind", "vae"), ("decimals", 1)])
def test_one_param_gives_a_model_with_real_codes(copy, change):
    set_param(copy, f"network.{change[0]}", change[1])
    set_param(copy, "evaluate.dinov2", None)
    set_param(copy, "attributes.contrast", False)
    run_stages(copy, *STAGES[2:-1])
    assert metrics_of(copy)["reconstruction"]["model"]["psnr"] > 17
    model, image = vlrepro.load(copy), TEST_IMAGES[0]
    (row,) = model.predict([{"image": image}])
    np.testing.assert_allclose(row["code"], np.load(copy / "data/codes/test.npy")[0], atol=1e-3)
    assert same(model.decode(row["code"]), model.interpolate(image, TEST_IMAGES[1])[:1])
    assert not same([model.edit(image, "1")], model.decode(row["code"]))
    assert not same(model.sample(seed=0), model.sample(seed=1))
    with pytest.raises(vlrepro.UserError, match="no learned prior"):
        model.sample(sampler="learned")
    with pytest.raises(vlrepro.UserError, match="Only bits have a Hamming distance"):
        model.search(image, [row["code"]])


def test_the_python_interface(model):
    first, second = ends = TEST_IMAGES[:2]
    decoded = model.decode(model.encode(ends))
    assert [(image.mode, image.size) for image in decoded] == [("L", (16, 16))] * 2
    assert same(model.interpolate(first, second, steps=5)[::4], decoded)
    assert same(model.sample(5, seed=3)[:2], model.sample(2, seed=3))
    assert not same(model.sample(9, seed=3), model.sample(9, seed=4))
    assert not same(model.sample(9), model.sample(9, sampler="independent"))
    assert same(model.sample(5, sampler="learned")[:2], model.sample(2, sampler="learned"))
    codes = model.encode(ends)
    assert model.search(second, codes) == [(1, 0), (0, (codes[0] != codes[1]).sum())]
    assert sorted(model.attributes) == ["0", "1"]
    assert same([model.edit(first, 1, strength=0)], decoded[:1])
    edited = np.asarray(model.edit(first, 1), float)
    assert edited.mean(0).std() > edited.mean(1).std()  # the bar now runs down


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.edit(TEST_IMAGES[0], "cat"), "'cat' is not an attribute"),
        (lambda m: m.edit(TEST_IMAGES[0], "1", strength=2), "strength is 2"),
        (lambda m: m.encode(Image.fromarray(flat((255, 0, 0)))), "image 1: .* three colour chan"),
        (lambda m: m.encode([TEST_IMAGES[0], "gone.png"]), "image 2: the image 'gone.png' is no"),
        (lambda m: m.decode("0101"), "must be 20 bits"),
        (lambda m: m.decode(-np.ones(20)), "must be 20 bits"),
        (lambda m: m.decode(None), "must be 20 bits"),
        (lambda m: m.sample(0), "count is 0"),
        (lambda m: m.sample(10**9), "at most 100,000"),
        (lambda m: m.sample(sampler="cov"), "no sampler 'cov'"),
        (lambda m: m.interpolate(*TEST_IMAGES[:2], steps=1), "steps is 1"),
        (lambda m: m.predict([{}]), 'row 1: "image" must be'),
    ],
)
def test_bad_input_is_explained(model, call, message):
    with pytest.raises(vlrepro.UserError, match=message):
        call(model)


def test_the_command_and_the_logged_model_give_the_same_code(project, model, tmp_path, monkeypatch):
    moved = shutil.copytree(project / "models", tmp_path / "moved")
    TEST_IMAGES[0].save(tmp_path / "bar.png")
    (tmp_path / "rows.jsonl").write_text('{"image": "bar.png"}\r\n' * 2)
    result = run(moved, "vlrepro", "predict", "../rows.jsonl", "--model", ".", "--out", "out")
    row, again = map(json.loads, result.stdout.splitlines())
    assert row["code"] == "".join(map(str, model.encode(TEST_IMAGES[0])[0]))
    assert same([Image.open(row["image"])], model.decode(row["code"]))
    assert row["image"] != again["image"]
    logged, given = (
        logged_model(project, "autoencoder", monkeypatch),
        {"image": str(tmp_path / "bar.png")},
    )
    assert logged.predict(pd.DataFrame([given]))["code"][0] == row["code"]


def test_an_unknown_attribute_stops_generate_with_one_message(copy):
    set_param(copy, "generate.edits", [1, "seven"])
    message = the_error(run_stage(copy, "generate", check=False))
    assert "generate.edits: 'seven' is not an attribute" in message


def test_colour_images_without_captions_are_refused_by_a_grey_model_and_can_be_exported(copy):
    (pictures := copy.parent / "pictures").mkdir()
    for shade in range(4):
        Image.fromarray(flat((200, shade, 0))).save(pictures / f"{shade}.png")
    set_param(copy, "data.source", str(pictures))
    assert "network.channels is 1, but" in the_error(run_stages(copy, check=False))
    run(copy, "vlrepro", "export", "out")
    report = run(copy, "vlrepro", "inspect", "out", "--family", "autoencoder").stdout
    assert "4 rows give 4 distinct images" in report


def test_its_report_has_its_scores_and_figures(project, tmp_path):
    check_report(project, tmp_path / "paper", "PSNR", "reconstruction.model.psnr")


def test_it_goes_on_without_the_data(project, copy):
    check_needs_no_source(copy, project.parent / "x")
