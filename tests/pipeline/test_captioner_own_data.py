"""A captioner on a folder of red and blue squares, scored on a set in every benchmark's format."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import vlrepro
from benchmark_files import BLUE, RED, WRITERS, speckled
from browsing import expect, page_of, press, upload
from family_checks import check_needs_no_source
from long_run_checks import logged_model
from support import (
    metrics_of,
    run,
    run_stage,
    run_stages,
    set_param,
    stages_run,
    the_error,
    with_empty_store,
    without_hashes,
)
from vlrepro.families.captioner.benchmarks.sets import StoredSet
from vlrepro.families.captioner.benchmarks.storing import barred_images
from vlrepro.families.captioner.evaluate import score_set
from vlrepro.families.captioner.model import Captioner
from vlrepro.pretrained.image_encoders import ImageEncoder

WEIGHTS = "models/decoder/model.safetensors"


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_vit, parser_folder):
    root = tmp_path_factory.mktemp("own-captions")
    (pictures := root / "pictures").mkdir()
    # The last two of each colour are the benchmarks' pictures, under other names.
    for seed in [*range(20), 1000, 2000]:
        for colour, caption in {"red": RED, "blue": BLUE}.items():
            Image.fromarray(speckled(colour, seed)).save(pictures / f"{colour}{seed}.png")
            captions = [caption, f"There is a square that is {colour}."][: 1 + seed % 2]
            (pictures / f"{colour}{seed}.txt").write_text("\n".join(captions))
    changes = {f"benchmarks.{name}.path": write(root / name) for name, write in WRITERS.items()}
    changes |= {"image_encoder.model": tiny_vit, "text.parser": parser_folder}
    changes |= {"benchmarks.fg_ovd_negatives": "null", "comparisons.sentence_encoder": "null"}
    changes |= {"data.image_size": 16, "data.valid_share": 0, "data.test_share": 0.15}
    changes |= {"decoder.dropout": 0, "decoder.blind_share": 0.2, "train.epochs": 60}
    changes |= {"train.batch_size": 15, "train.mixed_precision": "false", "evaluate.split": "test"}
    changes |= {"train.validations_per_epoch": 0.1, "train.optimizer": "adamw"}
    flags = [flag for key, value in changes.items() for flag in ("--set", f"{key}={value}")]
    options = ["--family", "captioner", "--preset", "smoke", "--data", "pictures", *flags]
    run(root, "vlrepro", "init", "project", *options)
    run(with_empty_store(root / "project"), "dvc", "repro")
    return root / "project"


def test_it_gets_every_benchmark_right_and_only_by_looking(project):
    metrics = metrics_of(project)
    for name in WRITERS.keys() - {"validation"}:
        row = metrics[name]["accuracy"]["overall"]
        assert (row["model"], row["blind"]) == (1, 0 if name == "colorswap" else 0.5), name
        assert metrics[name]["coverage"] == 1
    assert (metrics["overall"]["model"], metrics["overall"]["blind"]) == (1, 0.4)
    assert metrics["loss"]["model"] < metrics["loss"]["blind"]
    groups = json.loads((project / "reports/groups.json").read_text())
    assert groups["aro"]["attribution"]["red_blue"]["items"] == 26


def test_the_benchmarks_images_are_kept_out_of_training(project):
    lines = (project / "data/prepared/withheld.jsonl").read_text().splitlines()
    withheld = {row["image"]: row["split"] for row in map(json.loads, lines)}
    # The fourth, blue1000.png, is in the test split, where it does no harm.
    assert withheld.keys() == {"red1000.png", "blue2000.png", "red2000.png"}
    assert "train" in withheld.values()
    counts = json.loads((project / "data/prepared/manifest.json").read_text())["images"]
    assert sum(counts.values()) == 41


def test_an_image_that_chooses_the_checkpoint_is_neither_trained_nor_tested_on(project):
    barred = barred_images(project / "data/raw", project / "data/benchmarks", (255, 255, 255))
    names = np.array(pq.read_table(project / "data/raw/index.parquet")["name"].to_pylist())
    assert {split: {name[-8:-4] for name in names[own]} for split, own in barred.items()} == {
        "train": {"1000", "2000"},
        "valid": {"1000"},
        "test": {"2000"},
    }


def test_dvc_watches_the_images_beside_a_table(project):
    assert (project / "data/links/own_images").resolve() == project.parent / "own"
    assert (project / "data/links/validation_images").resolve().name == "val2014"


def test_scoring_a_benchmark_encodes_each_image_once(project, monkeypatch):
    model = Captioner.load(project / "models", torch.device("cpu"))
    seen, encode = [], ImageEncoder.encode
    monkeypatch.setattr(ImageEncoder, "encode", lambda e, p: seen.append(len(p)) or encode(e, p))
    metrics, _ = score_set(model, StoredSet(project / "data/benchmarks/aro"), 1)
    assert (metrics["scored"], seen) == (28, [1, 1])


def test_a_missing_image_stops_dvc_or_lowers_the_coverage_and_retrains_nothing(copy, tmp_path):
    folder = WRITERS["sugarcrepe"](tmp_path / "sugar")
    (folder / "val2017/blue.png").unlink()
    set_param(copy, "benchmarks.sugarcrepe.path", str(folder))
    assert "add_att.json, item '2': 'blue.png'" in the_error(run(copy, "dvc", "repro", check=False))
    set_param(copy, "benchmarks.skip_missing_images", True)
    result = run(copy, "dvc", "repro", "evaluate")
    assert "train" not in stages_run(result)
    assert "sugarcrepe: 7 of 14 items scored" in result.stdout
    assert metrics_of(copy)["sugarcrepe"]["parts"]["swap_obj"]["coverage"] == 0.5


def test_in_sequential_order_it_writes_captions_wherever_it_is_asked(copy, tmp_path, monkeypatch):
    set_param(copy, "decoder.order", "sequential")
    run_stages(copy, "train")
    run_stage(copy, "evaluate")  # which logs the model
    run_stages(copy, "generate")
    assert list(metrics_of(copy)["cider"]) == ["model", "nearest", "consensus"]
    assert metrics_of(copy)["cider"]["model"] > 100
    assert (copy / "reports/figures/generate/captions.png").is_file()
    (pictures := tmp_path / "new").mkdir()
    for colour in ("red", "blue"):
        Image.fromarray(speckled(colour, 77)).save(pictures / f"{colour}.png")
    run(tmp_path, "vlrepro", "caption", "new", "--model", copy / "models", "--out", "new.jsonl")
    blue, red = map(json.loads, (tmp_path / "new.jsonl").read_text().splitlines())
    assert (blue["caption"], red["caption"]) == (BLUE, RED)
    assert red["labelled_by"].startswith("vlrepro-captioner@")
    rows = [{"image": str(pictures / "red.png")}]
    rows += [rows[0] | {"captions": [RED, BLUE]}]
    written, scored = vlrepro.load(copy).predict(rows, tmp_path / "figures")
    assert Image.open(written["figure"]) != Image.open(scored.pop("figure"))
    assert (written["caption"], "caption" in scored) == (RED, False)
    assert written["scores"] == pytest.approx(scored["scores"][:1], abs=1e-4)
    logged = logged_model(copy, "captioner", monkeypatch)
    assert logged.predict(pd.DataFrame(rows[:1]))["caption"].tolist() == [RED]
    assert logged.predict(pd.DataFrame(rows)).to_dict("records")[1] == scored | {"caption": None}
    with page_of(copy) as page:
        upload(page, "Picture", pictures / "blue.png")
        press(page, "Write a caption")
        expect(page.get_by_label("Captions")).to_have_value(BLUE)


def train(folder, **variables):
    messages = run_stages(folder, "train", **variables).stderr
    return messages, load_file(folder / WEIGHTS)


def test_two_processes_learn_what_one_does_from_features_made_on_the_fly(copy):
    for key, value in {"decoder.order": "mixed", "train.epochs": 4}.items():
        set_param(copy, key, value)
    _, alone = train(copy)
    set_param(copy, "image_encoder.precompute", False)
    for output in ("data/encoded", "models", "work"):
        shutil.rmtree(copy / output)
    run_stages(copy, "encode")
    assert not list(copy.glob("data/encoded/*features*"))
    messages, shared = train(copy, VLREPRO_PROCESSES="2")
    assert "2 processes" in messages
    assert "Resuming" not in messages
    for name in alone:
        # A key's bias has no effect, so its gradient is rounding noise, which Adam magnifies.
        if not name.endswith("key_value.bias"):
            torch.testing.assert_close(shared[name], alone[name], atol=1e-3, rtol=1e-3)


def test_training_starts_only_from_weights_with_the_same_pieces(project, copy):
    set_param(copy, "train.init_from", str(project / "models"))
    set_param(copy, "train.epochs", 1)
    assert "Starting from the weights" in train(copy)[0]
    config = copy / "models/text/config.json"
    config.write_text(config.read_text().replace("amod", "other"))
    with pytest.raises(vlrepro.UserError, match="other pieces or labels"):
        vlrepro.load(without_hashes(copy / "models"))
    result = run_stages(copy, "train", check=False)
    assert "whose vocabulary is not this project's" in the_error(result)


def test_a_checkpoint_of_another_length_limit_is_not_resumed(copy):
    set_param(copy, "train.epochs", 1)
    train(copy)
    config = copy / "models/text/config.json"
    config.write_text(config.read_text().replace("75", "99"))
    assert len(train(copy)[1]["masked_positions.weight"]) == 99


def test_it_goes_on_without_the_data_or_a_benchmark(project, copy):
    check_needs_no_source(copy, project.parent / "pictures", project.parent / "aro")
